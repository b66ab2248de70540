"""The table itself, on ATen's operators: it accepts right results of each kind, and refuses wrong ones."""

import pytest
import torch

from tests.support.optable.bounds import NORMWISE
from tests.support.optable.case import Case, differentiate
from tests.support.optable.harness import cases, for_each, over
from tests.support.optable.results import map_results
from tests.support.optable.row import Operator
from tests.support.optable.sample import Dense, Dominant, Pivots, Sample


class AtenOperator(Operator):
    def function(self, **arguments):
        return map_results(torch.Tensor.contiguous, self.reference(**arguments))


def aten_row(name, reference, operands, **row):
    def variants(n, stretch):
        return [Sample(operands(n, n + stretch))]

    return AtenOperator(name, "", reference, NORMWISE, variants, {"empty": []}, **row)


def with_positive_diagonal(Q, R):
    signs = R.diagonal(dim1=-2, dim2=-1).sign()
    return Q * signs.unsqueeze(-2), R * signs.unsqueeze(-1)


def qr_residuals(Q, R, A):
    return {"Q @ R": (Q @ R, A), "Q.mT @ Q": (Q.mT @ Q, torch.eye(Q.shape[-1])), "R": (R, R.triu())}


def lu_solve(LU, pivots, B):
    """ATen does not broadcast the pivots against the factors."""
    batch = torch.broadcast_shapes(LU.shape[:-2], pivots.shape[:-1])
    return torch.linalg.lu_solve(LU.expand(*batch, -1, -1), pivots.expand(*batch, -1).contiguous(), B)


def one_matrix(n, k):
    return {"A": Dominant((n, n))}


QR = aten_row("qr", torch.linalg.qr, one_matrix, canonical=with_positive_diagonal, residuals=qr_residuals)
LU_FACTOR = aten_row("lu_factor_ex", torch.linalg.lu_factor_ex, one_matrix)
LU_SOLVE = aten_row(
    "lu_solve", lu_solve, lambda n, k: {"LU": Dominant((n, n)), "pivots": Pivots((n,)), "B": Dense((n, k))}
)
SOLVE = aten_row("solve", torch.linalg.solve, lambda n, k: {"A": Dominant((n, n)), "B": Dense((n, k))})


@over("op", [QR, LU_FACTOR, LU_SOLVE])
def test_right_results_and_gradients_pass(op):
    samples = op.groups["flags"] + op.groups["broadcast"] + op.groups["few_small"]
    for_each(cases(op, samples, torch.float32, "cpu"), Case.check_forward_and_backward)


@over("op, index", [(QR, 0), (QR, 1), (LU_FACTOR, 0), (LU_FACTOR, 1), (LU_FACTOR, 2)])
def test_one_wrong_element_of_any_result_fails(op, index):
    case = Case(op, op.tiny[0].batched(2), torch.float32, "cpu")
    results = op(**case.arguments())
    case.check_result(results)
    results[index].view(-1)[-1] += 1e-4 if results[index].is_floating_point() else 1
    with pytest.raises(AssertionError, match="wrong"):
        case.check_result(results)


def test_residuals_allow_other_signs():
    case = Case(QR, QR.tiny[0], torch.float32, "cpu")
    case.check_result(map_results(torch.neg, QR(**case.arguments())))


def test_a_gradient_that_leaves_out_the_second_result_fails():
    case = Case(QR, QR.tiny[0], torch.float32, "cpu")
    A = case.arguments()["A"].requires_grad_()
    QR(A=A)[0].backward(case.cotangent()[0])
    with pytest.raises(AssertionError, match="gradient of A"):
        case.check_gradients({"A": A.grad})


def test_the_gradient_of_one_number_may_cancel_but_not_lose_a_term():
    case = Case(SOLVE, SOLVE.variants(1, 3903)[0].batched(1000), torch.float32, "cpu")
    case.check_forward_and_backward()
    cotangent = case.cotangent().clone()
    cotangent[0, 0, -1] = 0
    _, gradients = differentiate(SOLVE, case.arguments(), ["A"], cotangent)
    with pytest.raises(AssertionError, match="gradient of A"):
        case.check_gradients(gradients)
