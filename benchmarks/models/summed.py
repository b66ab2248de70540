"""Rewrites a baseline so that each ``@`` is a multiply and a sum, which Inductor can fuse."""

import ast
import inspect
from collections.abc import Callable

from torch import Tensor

from benchmarks.operators.workloads.products import summed_matmul


class _ReplaceProducts(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.MatMult):
            return node
        return ast.Call(ast.Name(summed_matmul.__name__, ast.Load()), [node.left, node.right], [])


def with_summed_products(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Rewrites the source, so that the result costs what it would if it had been written that way."""
    tree = ast.fix_missing_locations(_ReplaceProducts().visit(ast.parse(inspect.getsource(function))))
    namespace = function.__globals__ | {summed_matmul.__name__: summed_matmul}
    exec(compile(tree, f"<{function.__name__}, summed>", "exec"), namespace)
    return namespace[function.__name__]
