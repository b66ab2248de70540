"""explain() pins the route of a call for each rule in a select(), on an H100 and on the CPU."""

import pytest
import torch

import glass_torch as glass
from glass_torch._explain import DeviceLimits, explain_on
from tests.ops.routes_table import TABLE
from tests.support.optable.kernels import CPU, H100

MANY = 100_000


def f32(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def f64(*shape):
    return f32(*shape, dtype=torch.float64)


def bf16(*shape):
    return f32(*shape, dtype=torch.bfloat16)


def index(length):
    return f32(length, dtype=torch.int64)


def backward_of(operator):
    def run(*operands):
        leaves = [each.detach().requires_grad_(each.is_floating_point()) for each in operands]
        result = operator(*leaves)
        result.backward(torch.empty_like(result))

    return run


def route(device, operator, operands):
    """The kernels in order, without their template arguments."""
    steps = explain_on(device, operator, *operands).steps
    return " + ".join(step.kernel.split("<")[0].removesuffix("_kernel") for step in steps)


ON_H100 = [
    ("low_latency_product", glass.gemv, f32(256, 6, 6), f32(256, 6)),
    ("gemv_staged", glass.gemv, f32(MANY, 6, 6), f32(MANY, 6)),
    ("gemv_staged", glass.gemv, f32(4096, 100, 100), f32(4096, 100)),
    ("gemv_staged + gemv_staged", glass.gemv, f32(1_000_001, 3), f32(3)),
    ("gemv_resident", glass.gemv, f32(16, 1, 3, 3), f32(16, MANY, 3)),
    ("gemv_rows", glass.gemv, f32(4096, 4096), f32(4096)),
    ("gemv_rows + finish_sums", glass.gemv, f32(4, 1 << 20), f32(1 << 20)),
    ("gemv_columns", glass.gemv, f32(16, 512, 512).mT, f32(16, 512)),
    ("matmul_staged", glass.gemv, f32(12, 12), f32(1 << 17, 12)),
    ("ger_dense", glass.gemv, f32(MANY, 3, 1), f32(MANY, 1), f32(MANY, 3)),
    ("gemv_staged", glass.gemv, f32(32, 32), f32(15, 32)),
    ("ATen", glass.gemv, f32(32, 32), f32(16, 32)),
    ("ATen", glass.gemv, f32(4096, 4096), f32(2, 4096)),
    ("ATen", glass.gemv, f32(2, 200), f32(MANY, 200)),
    ("low_latency_product", glass.ger, None, f32(256, 6), f32(256, 6)),
    ("ger_staged", glass.ger, None, f32(MANY, 6), f32(MANY, 6)),
    ("ger_dense", glass.ger, f32(MANY, 6, 6), f32(MANY, 6), f32(MANY, 6)),
    ("ger_direct", glass.ger, None, f32(4096), f32(4096)),
    ("ger_staged + ger_staged", glass.ger, bf16(3, 1_000_001).mT, bf16(1_000_001), bf16(3)),
    ("ger_direct + ger_gradients", backward_of(glass.ger), f32(MANY, 32, 32), f32(MANY, 32), f32(MANY, 32)),
    ("low_latency_product", glass.matmul, f32(64, 6, 6), f32(64, 6, 6)),
    ("matmul_staged", glass.matmul, f32(MANY, 64, 64), f32(MANY, 64, 64)),
    ("ATen", glass.matmul, f32(MANY, 65, 65), f32(MANY, 65, 65)),
    ("matmul_staged", glass.matmul, f32(1 << 20, 24), f32(24, 24)),
    ("ATen", glass.matmul, f32(1 << 20, 25), f32(25, 25)),
    ("ATen", glass.matmul, bf16(1 << 20, 9), bf16(9, 9)),
    ("matmul_staged", glass.matmul, f32(MANY, 8, 256), f32(MANY, 256, 8)),
    ("ATen", glass.matmul, f32(MANY, 8, 257), f32(MANY, 257, 8)),
    ("matmul_batch_reduce + finish_sums", glass.matmul, f32(MANY, 6).mT, f32(MANY, 6)),
    ("gemv_staged", glass.trmv, f32(MANY, 6, 6), f32(MANY, 6)),
    ("other operators + matmul_staged", glass.trmv, f32(12, 12), f32(1 << 17, 12)),
    ("other operators + ATen", glass.trmv, f32(65, 65), f32(16, 65)),
    ("solve_staged", glass.trsv, f32(MANY, 64, 64), f32(MANY, 64)),
    ("cudaMemsetAsync + solve_streamed", glass.trsv, f32(4096, 4096), f32(4096)),
    ("solve_streamed", glass.trsm, f32(8, 65, 65), f32(8, 65, 4)),
    ("ATen", glass.trsm, f32(8, 65, 65), f32(8, 65, 5)),
    ("solve_staged", glass.trsm, f32(512, 128, 128), f32(512, 128, 32)),
    ("ATen", glass.trsm, f32(512, 129, 129), f32(512, 129, 32)),
    ("cholesky", glass.cholesky, f32(2, 236, 236)),
    ("ATen + transpose_tiled + nan_pivots + transpose_tiled", glass.cholesky, f32(2, 237, 237)),
    ("cholesky + cholesky_gradient", backward_of(glass.cholesky), f32(MANY, 6, 6)),
    ("cholesky_solve", glass.solve_spd, f32(MANY, 64, 64), f32(MANY, 64, 1)),
    (
        "other operators + cholesky + solve_streamed + solve_streamed",
        glass.solve_spd,
        f32(8, 65, 65),
        f32(8, 65, 1),
    ),
    ("cholesky_solve + factor_gradient", backward_of(glass.cholesky_solve), f32(MANY, 8, 1), f32(MANY, 8, 8)),
    ("glass_lu_Factor_float32_order10", glass.det, f32(MANY, 10, 10)),
    ("glass_lu_SolveByRows_float64_order11", glass.solve, f64(MANY, 11, 11), f64(MANY, 11)),
    ("glass_lu_Invert_16bit_order32", glass.inv, bf16(MANY, 32, 32)),
    ("ATen", glass.det, f32(MANY, 33, 33)),
    (
        "other operators + glass_lu_Factor_float32_order6 + glass_lu_SolveFactored_float32_order6",
        glass.solve,
        f32(6, 6),
        f32(MANY, 6, 1),
    ),
    (
        "glass_lu_Invert_float32_order6 + glass_lu_Sandwich_float32_order6",
        backward_of(glass.inv),
        f32(MANY, 6, 6),
    ),
    ("transpose_staged", glass.transpose, f32(MANY, 6, 6)),
    ("transpose_staged + transpose_staged", glass.transpose, f32(1_000_001, 3)),
    ("transpose_tiled", glass.transpose, f32(4096, 4096)),
    ("transpose_copy", glass.transpose, f32(4096, 4096).mT),
    ("segmented_staged", glass.gemv_indexed, f32(MANY, 6, 6), f32(MANY, 6), index(MANY)),
    ("segmented_batched", glass.gemv_indexed, f32(MANY, 12, 6, 6), f32(MANY, 12, 6), index(12)),
    ("gemv_rows", glass.gemv_indexed, f32(1000, 128, 128), f32(MANY, 128), index(MANY)),
    ("group_segments + segmented_grouped", glass.gemv_indexed, f32(8, 32, 32), f32(MANY, 32), index(MANY)),
]

OURS = "the CPU backend"
ON_THE_CPU = [
    (OURS, glass.gemv, f32(6, 6), f32(1024, 6)),
    ("ATen", glass.gemv, f32(6, 6), f32(1025, 6)),
    (OURS, glass.gemv, bf16(6, 6), bf16(1025, 6)),
    (OURS, glass.ger, None, f32(4096), f32(4096)),
    (OURS, glass.matmul, f32(64, 64), f32(64, 64)),
    ("ATen", glass.matmul, f32(65, 3), f32(3, 3)),
    ("ATen", glass.matmul, f32(6, 65), f32(65, 6)),
    (OURS, glass.matmul, f32(MANY, 6).mT, f32(MANY, 6)),
    (OURS, glass.trsm, f32(300, 300), f32(300, 2)),
    ("ATen", glass.trsm, f32(300, 300), f32(300, 3)),
    (OURS, glass.trsm, f32(256, 256), f32(256, 64)),
    ("ATen", glass.trsm, f64(256, 256), f64(256, 64)),
    (OURS, glass.cholesky, f32(4, 512, 512)),
    (f"ATen + {OURS}", glass.cholesky, f32(3, 257, 257)),
    (f"other operators + {OURS} + {OURS}", glass.cholesky_solve, f32(65, 1), f32(65, 65)),
]


def over_routes(routes):
    return pytest.mark.parametrize(
        "expected, operator, operands", [(expected, operator, rest) for expected, operator, *rest in routes]
    )


@pytest.mark.gpu_build
@over_routes(ON_H100)
def test_routes_on_an_h100(expected, operator, operands):
    assert route(H100, operator, operands) == expected


@over_routes(ON_THE_CPU)
def test_routes_on_the_cpu(expected, operator, operands):
    assert route(CPU, operator, operands) == expected


@pytest.mark.gpu_build
@pytest.mark.parametrize(
    "strategy, operand",
    [
        ("ByThreads<4>", f32(MANY, 16, 16)),
        ("ByThreads<8>", f32(MANY, 64, 64)),
        ("ByTensorCores", bf16(MANY, 16, 16)),
        ("ByTensorCores", f64(MANY, 9, 9)),
    ],
)
def test_matmul_strategies(strategy, operand):
    (step,) = explain_on(H100, glass.matmul, operand, operand).steps
    assert strategy in step.kernel


@pytest.mark.gpu_build
def test_a_product_is_halved_for_a_gpu_with_little_shared_memory():
    t4, A = DeviceLimits(40, 64 << 10, 75, 75), f64(1000, 64, 64)
    steps = explain_on(t4, glass.matmul, A, A).steps
    assert len(steps) > 1 and all(step.shared_bytes <= t4.shared_bytes_per_block for step in steps)


@pytest.mark.gpu_build
@pytest.mark.parametrize("capability", [75, 80, 86, 87, 89, 90, 100, 103, 120])
def test_float64_goes_to_tensor_cores_only_where_they_are_faster(capability):
    A = f64(1000, 16, 16)
    (on_tensor_cores,) = explain_on(H100, glass.matmul, A, A).steps
    (step,) = explain_on(
        DeviceLimits(80, 99 << 10, min(capability, 80), capability), glass.matmul, A, A
    ).steps
    assert (step.kernel == on_tensor_cores.kernel) == (capability in (80, 90, 100))


@pytest.mark.gpu_build
def test_a_plan_prints_its_kernel_size_and_reason():
    assert str(explain_on(H100, glass.transpose, f32(640, 640))) == (
        "transpose_tiled_kernel<unsigned int>: 100 x 256 threads, 18,720 shared bytes\n"
        "  because the matrix is large"
    )


@pytest.mark.gpu_build
def test_the_documented_routes_are_the_librarys():
    assert TABLE.is_current(), "run `python -m tests.ops.routes_table`"


def test_nothing_is_run_or_written(device):
    A, x, y = (torch.ones(shape, device=device) for shape in [(5, 3, 3), (5, 3), (5, 3)])
    (step,) = glass.explain(glass.gemv_, y, A, x, alpha=2).steps
    assert (step.blocks > 0) == (device == "cuda")
    assert y._version == 0 and (y == 1).all()
    assert glass.explain(torch.ops.glass.cholesky, -A).steps
    assert str(glass.explain(glass.transpose, A[:0])) == "nothing for glass_torch to compute"


def test_bad_arguments_raise_and_end_the_dry_run():
    with pytest.raises(RuntimeError, match=r"glass::gemv: x has shape \[4\]"):
        glass.explain(glass.gemv, torch.ones(3, 3), torch.ones(4))
    with pytest.raises(ValueError, match="their devices are: cpu, meta"):
        glass.explain(glass.gemv, torch.ones(3, 3), f32(3))
    with pytest.raises(ValueError, match="their devices are: none"):
        glass.explain(glass.gemv)
    assert glass.gemv(f32(3, 3), f32(3)).shape == (3,)


def test_what_may_be_overwritten_is_checked_as_the_operator_does(device):
    A, x = torch.ones(4, 3, device=device), torch.ones(3, device=device)
    with pytest.raises(RuntimeError, match="y is overwritten, but overlaps x"):
        glass.explain(glass.gemv_, x, A[:3], x)
    with pytest.raises(RuntimeError, match="A is overwritten, but overlaps x"):
        glass.explain(glass.ger_, A[:3], A[2], x)
    assert glass.explain(glass.ger_, A[:3], A[3], x).steps

    leaf = torch.ones(4, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf"):
        glass.explain(glass.gemv_, leaf, A, x)
    assert glass.explain(glass.gemv_, leaf.clone(), A, x).steps


def test_a_nested_explain_leaves_the_outer_one_running():
    def multiply(A, x):
        glass.explain(glass.transpose, torch.ones(2, 2))
        return glass.gemv(A, x)

    operands = torch.ones(3, 3), torch.ones(3)
    (step,) = glass.explain(multiply, *operands).steps
    assert (step,) == glass.explain(glass.gemv, *operands).steps
