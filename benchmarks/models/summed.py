"""Derives the other way to write a twin: with each ``@`` as multiply and sum."""

import ast
import inspect
from collections.abc import Callable

from torch import Tensor


def multiply_and_sum(A: Tensor, B: Tensor) -> Tensor:
    return (A.unsqueeze(-1) * B.unsqueeze(-3)).sum(-2)


class _ReplaceProducts(ast.NodeTransformer):
    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.MatMult):
            return node
        return ast.Call(ast.Name(multiply_and_sum.__name__, ast.Load()), [node.left, node.right], [])


def with_summed_products(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Rewrites the source, so that the result costs what it would if it had been written that way."""
    tree = ast.fix_missing_locations(_ReplaceProducts().visit(ast.parse(inspect.getsource(function))))
    namespace = function.__globals__ | {multiply_and_sum.__name__: multiply_and_sum}
    exec(compile(tree, f"<{function.__name__}, summed>", "exec"), namespace)
    return namespace[function.__name__]
