"""The table of operators that drives the tests. A new operator needs one row here, and no new test."""

from tests.support.optable.products import GEMV, GER, MATMUL, TRANSPOSE
from tests.support.optable.segments import GEMV_INDEXED, GEMV_SEGMENTED
from tests.support.optable.triangular import (
    CHOLESKY,
    CHOLESKY_EX,
    CHOLESKY_SOLVE,
    SOLVE_SPD,
    TRMV,
    TRSM,
    TRSV,
)

OPERATORS = [
    TRANSPOSE,
    GEMV,
    GER,
    TRSV,
    TRMV,
    GEMV_SEGMENTED,
    GEMV_INDEXED,
    MATMUL,
    TRSM,
    CHOLESKY,
    CHOLESKY_EX,
    CHOLESKY_SOLVE,
    SOLVE_SPD,
]
WITH_IN_PLACE = [op for op in OPERATORS if op.target]
NON_BLOCKING = [op for op in OPERATORS if not op.waits_for_device]
