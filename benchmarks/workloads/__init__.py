"""For each operator: its operands, the ways to compute it, and the bytes that it must move."""

from benchmarks.case import Case
from benchmarks.workloads import products, segments, solves
from benchmarks.workloads.base import Workload

WORKLOADS: dict[str, type[Workload]] = {
    "transpose": products.Transpose,
    "gemv": products.Gemv,
    "gemv_t": products.GemvTransposed,
    "indexed": segments.Indexed,
    "indexed_scatter": segments.IndexedScatter,
    "segmented": segments.Segmented,
    "ger": products.Ger,
    "trmv": products.Trmv,
    "trsv": solves.Trsv,
    "matmul": products.Matmul,
    "trsm": solves.Trsm,
    "cholesky": solves.Cholesky,
    "cholesky_solve": solves.CholeskySolve,
    "solve_spd": solves.SolveSpd,
}


def workload_of(case: Case) -> Workload:
    if case.operator not in WORKLOADS:
        raise ValueError(f"unknown operator {case.operator!r}; choose from {', '.join(WORKLOADS)}")
    return WORKLOADS[case.operator](case)
