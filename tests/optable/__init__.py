"""The table of operators that drives the tests. A new operator needs one row here, and no new test."""

from optable.products import GEMV, GER, MATMUL, TRANSPOSE
from optable.segments import GEMV_INDEXED, GEMV_SEGMENTED
from optable.triangular import CHOLESKY, CHOLESKY_EX, CHOLESKY_SOLVE, SOLVE_SPD, TRMV, TRSM, TRSV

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
