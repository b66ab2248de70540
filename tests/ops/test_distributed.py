"""DTensor and DistributedDataParallel, on two gloo ranks that talk over loopback."""

import contextlib
import copy
import datetime
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode

import glass_torch
from examples import gaussian_mixture
from tests.regions.support import without_code_generation
from tests.support.optable import OPERATORS, WITH_IN_PLACE
from tests.support.optable.case import Case, differentiate
from tests.support.optable.harness import for_each, over
from tests.support.optable.products import GEMV, GER, MATMUL, TRANSPOSE, gemv
from tests.support.optable.results import (
    as_tuple,
    map_results,
)
from tests.support.optable.segments import GEMV_INDEXED
from tests.support.optable.triangular import CHOLESKY, CHOLESKY_SOLVE, SOLVE_SPD, TRSM

RANKS = 2
# One rank gets a single item, which it must not take for a broadcast.
BATCH = 3


def join_group(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    timeout = datetime.timedelta(minutes=2)
    dist.init_process_group("gloo", store.as_uri(), timeout, RANKS, rank)


def call_with_mesh(function):
    try:
        function(init_device_mesh("cpu", (RANKS,)))
    except pytest.fail.Exception as failure:  # which cannot be pickled
        raise AssertionError(failure.msg) from None


@pytest.fixture(scope="module")
def on_both_ranks(tmp_path_factory):
    store, spawn = tmp_path_factory.mktemp("gloo") / "store", multiprocessing.get_context("spawn")
    ranks = [ProcessPoolExecutor(1, spawn, join_group, (rank, store)) for rank in range(RANKS)]

    def run(function):
        for outcome in [rank.submit(call_with_mesh, function) for rank in ranks]:
            outcome.result()

    yield run
    for rank in ranks:
        rank.shutdown()


def check_sharded(case, mesh, placements, result_placement=None, function=None):
    """Checks result and gradients. Given `result_placement`, neither pass may communicate.

    Operands that `placements` does not name are replicated.
    """

    def distribute(tensor, placement):
        return distribute_tensor(tensor, mesh, [placement], src_data_rank=None)

    arguments = {
        name: distribute(value, placements.get(name, Replicate())) if torch.is_tensor(value) else value
        for name, value in case.arguments().items()
    }
    incoming = result_placement if isinstance(result_placement, Shard) else Replicate()
    cotangent = map_results(lambda tensor: distribute(tensor, incoming), case.cotangent())
    # Under the mode that counts collectives, torch.compile would not compile.
    with contextlib.nullcontext() if result_placement is None else CommDebugMode() as traffic:
        result, gradients = differentiate(function or case.op, arguments, case.names, cotangent)
    whole_result = map_results(lambda each: each.full_tensor().contiguous(), result)
    whole_gradients = {name: gradient.full_tensor() for name, gradient in gradients.items()}

    case.check_result(whole_result)
    case.check_gradients(whole_gradients)
    if result_placement is not None:
        for each in as_tuple(result):
            # An `info` is placed as its matrix is.
            is_replicated = each.dtype == torch.int32 and "A" not in placements
            assert each.placements == (Replicate() if is_replicated else result_placement,), each.placements
        assert traffic.get_total_counts() == 0, traffic.get_comm_counts()


def case_of(op, sample):
    return Case(op, sample, torch.float64, "cpu")


def sharded_batch(mesh):
    def check(case):
        check_sharded(case, mesh, dict.fromkeys(case.inputs, Shard(0)), Shard(0))

    for_each((case_of(op, sample.batched(BATCH)) for op in OPERATORS for sample in op.tiny), check)


def sharded_batch_in_place(mesh):
    def check(case):
        check_sharded(case, mesh, dict.fromkeys(case.inputs, Shard(0)), Shard(0), case.op.in_place_on_a_copy)

    for_each((case_of(op, op.tiny[0].batched(BATCH)) for op in WITH_IN_PLACE), check)


def sharded_batch_compiled(mesh):
    for op in GEMV, CHOLESKY:
        case = case_of(op, op.tiny[0].batched(2 * RANKS))
        compiled = torch.compile(op.__call__, backend="aot_eager", fullgraph=True)
        check_sharded(case, mesh, dict.fromkeys(case.inputs, Shard(0)), function=compiled)


def replicated_operand(mesh):
    """Each operand in turn lacks the sharded dimension, or has it with extent 1."""

    def check(item):
        case, shared = item
        placements = {name: Shard(1) for name in case.inputs if name != shared}
        check_sharded(case, mesh, placements, Shard(1))

    items = [
        (case_of(op, op.tiny[0].batched(2, BATCH, **{shared: own})), shared)
        for op in OPERATORS
        for shared in op.tiny[0].operands
        for own in ((), (2, 1))
        if len(op.tiny[0].operands) > 1
    ]
    for_each(items, check)


def sharded_rows_and_columns(mesh):
    """A is square, so that nothing but the flag tells a transposed call from the one before it."""

    def check(item):
        case, dim = item
        if dim == case.sample.flags["transpose"]:
            check_sharded(case, mesh, {"A": Shard(dim)}, Shard(0))
        else:
            check_sharded(case, mesh, {"A": Shard(dim)}, Partial())

    samples = [
        gemv(5, 5, with_y=y, beta=0.5, transpose=flag) for y in (False, True) for flag in (False, True)
    ]
    for_each([(case_of(GEMV, sample), dim) for sample in samples for dim in (0, 1)], check)


def sharded_core_dimension(mesh):
    """The other splits that docs/deployment.md lists."""
    splits = [
        (TRANSPOSE, {"A": Shard(0)}, Shard(1)),
        (GER, {"x": Shard(0)}, Shard(0)),
        (MATMUL, {"B": Shard(1)}, Shard(1)),
        (MATMUL, {"A": Shard(1), "B": Shard(0)}, Partial()),
        (GEMV_INDEXED, {"A": Shard(1)}, Shard(1)),
        (GEMV_INDEXED, {"A": Shard(2)}, Partial()),
        *((op, {"B": Shard(1)}, Shard(1)) for op in (TRSM, CHOLESKY_SOLVE, SOLVE_SPD)),
    ]
    for_each(splits, lambda split: check_sharded(case_of(split[0], split[0].tiny[0]), mesh, *split[1:]))


def any_sharded_dimension(mesh):
    """Whether or not the operator can be split there, the numbers are right."""
    items = [
        (case_of(op, sample), {name: Shard(dim)})
        for op in OPERATORS
        for sample in (op.tiny[0], op.tiny[-1])
        for name, operand in sample.operands.items()
        for dim in range(len(operand.core))
    ]
    for_each(items, lambda item: check_sharded(item[0], mesh, item[1]))


def failed_factorisation(mesh):
    matrices = torch.stack([torch.eye(2), torch.eye(2), torch.ones(2, 2)])
    _, info = glass_torch.cholesky_ex(distribute_tensor(matrices, mesh, [Shard(0)]))
    assert info.placements == (Shard(0),)
    assert info.full_tensor().tolist() == [0, 0, 2]


def two_meshes(mesh):
    other = init_device_mesh("cpu", (1, RANKS))
    with pytest.raises(RuntimeError, match="glass::gemv: the tensors must share one mesh"):
        glass_torch.gemv(distribute_tensor(torch.eye(2), mesh), distribute_tensor(torch.ones(2), other))


class Mixture(torch.nn.Module):
    def __init__(self, function, parameters):
        super().__init__()
        self.function, self.weights = function, torch.nn.ParameterList(copy.deepcopy(parameters))

    def forward(self, points):
        return -self.function(*list(self.weights), points).mean()


def data_parallel_training(mesh):
    """Two ranks with half of the points each learn what plain PyTorch does from all of them."""

    def train(model, points):
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(3):
            optimizer.zero_grad()
            model(points).backward()
            optimizer.step()
        return list(model.parameters())

    torch.manual_seed(0)
    *start, points = (tensor.detach().double() for tensor in gaussian_mixture.make_inputs(64))
    expected = train(Mixture(gaussian_mixture.with_torch, start), points)
    parallel = torch.nn.parallel.DistributedDataParallel(Mixture(gaussian_mixture.with_glass, start))
    # With buckets this small, Dynamo cuts the graph and gives the backend each part.
    plain = torch.nn.parallel.DistributedDataParallel(
        Mixture(gaussian_mixture.with_torch, start), bucket_cap_mb=1e-4
    )
    with (
        without_code_generation() as graphs,
        torch._functorch.config.patch(enable_autograd_cache=False),
        mock.patch.object(dist, "_DEFAULT_FIRST_BUCKET_BYTES", 1),
    ):
        for model in parallel, torch.compile(plain, backend="glass"):
            torch.testing.assert_close(
                train(model, points.chunk(RANKS)[mesh.get_rank()]), expected, rtol=1e-11, atol=1e-12
            )
    assert len(graphs) > 2 and graphs.programs


@pytest.mark.slow
def test_on_two_ranks(on_both_ranks):
    """One test, because starting the ranks takes as long as all of these."""
    scenarios = [
        sharded_batch,
        sharded_batch_in_place,
        sharded_batch_compiled,
        replicated_operand,
        sharded_rows_and_columns,
        sharded_core_dimension,
        any_sharded_dimension,
        failed_factorisation,
        two_meshes,
    ]
    for_each(scenarios, on_both_ranks)


@pytest.mark.slow
def test_data_parallel_training(on_both_ranks):
    on_both_ranks(data_parallel_training)


@over("order", ["glass_torch, torch.distributed.tensor", "torch.distributed.tensor, glass_torch"])
def test_rules_are_registered_in_either_order_of_imports(order):
    code = f"import sys, {order}; assert 'glass_torch._ops._sharding' in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
