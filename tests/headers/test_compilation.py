"""What must compile without a warning, and what must be refused with a message that says why."""

import re

import pytest

from .toolchain import HERE, INCLUDE, build, cuda_compiler, host_compiler, needs_nvcc, run

HEADERS = sorted(str(path.relative_to(INCLUDE)) for path in INCLUDE.rglob("*.cuh"))
SEGMENTS = "1, at, at, at, p, p, p, 1"
MISUSES = [
    ("gemv<float, 0, 3>(1, p, p, p)", "size must be at least 1"),
    ("gemv_reduced<float, 3, 0>(1, p, p, p)", "size must be at least 1"),
    ("gemv_strided<float, 3, 0>(1, p, p, p)", "size must be at least 1"),
    (f"gemv_segmented<float, 3, 0>({SEGMENTS})", "size must be at least 1"),
    ("ger<float, 3, 0>(1, p, p, p)", "size must be at least 1"),
    ("gemm<float, 3, 3, 0>(1, p, p, p)", "size must be at least 1"),
    ("transpose<float, 0, 3>(p, p)", "size must be at least 1"),
    ("trsv<float, 0>(p, p)", "size must be at least 1"),
    ("trsm<float, 3, 0>(p, p)", "size must be at least 1"),
    ("trmv<float, 0>(p, p, p)", "size must be at least 1"),
    ("potrf<float, 0>(p)", "size must be at least 1"),
    ("gemv_strided<float, 3, 3, 2>(1, p, p, p)", "ROW_STRIDE is the distance between columns"),
    (f"gemv_segmented<float, 3, 3, 2>({SEGMENTS})", "ROW_STRIDE is the distance between columns"),
    (f"gemv_segmented<float, 3, 3, 3, true>({SEGMENTS})", "needs s_off, S and scalar"),
    (
        f"gemv_segmented<float, 3, 3, 3, true, false, true>({SEGMENTS}, at, p, p)",
        "cannot be combined with ATOMIC_Y",
    ),
]

# A2R Lab's GLASS accepts these. If one compiled here, it could only mean something else.
GLASS_ONLY = [
    "potrf<float, true>(3, p)",
    "potrf<float, false>(3, p)",
    "potrf<float, 3, true>(p)",
    "potrf<float, 3, false>(p)",
    "potrf<float>(3, p, const_cast<int*>(at))",
    "potrf<float>(3, 3, 3, p, p)",
    "transpose<float>(3, p)",
    "transpose<float, 3>(p)",
    "transpose<float, 3, true>(p)",
]


def compile_statement(tmp_path, command, statement):
    source = tmp_path / "user.cu"
    source.write_text(
        f"#include <glass.cuh>\nvoid user(float* p, [[maybe_unused]] const int* at) {{ {statement}; }}\n"
    )
    return run(*command, f"-I{INCLUDE}", "-c", source, "-o", tmp_path / "user.o")


@needs_nvcc
@pytest.mark.parametrize("header", HEADERS)
def test_header_compiles_alone(header):
    command = [*cuda_compiler(), "-ptx", "-include", header]
    assert build(header.replace("/", "."), HERE / "empty.cu", command).is_file()


@needs_nvcc
def test_every_call_form_resolves():
    assert build("call_forms", HERE / "call_forms.cu", [*cuda_compiler(), "-c"]).is_file()


@needs_nvcc
def test_thread_scope_keeps_arrays_in_registers():
    ptx = build("register_arrays", HERE / "register_arrays.cu", [*cuda_compiler(), "-ptx"]).read_text()
    assert ptx.count(".entry") == 3
    assert not re.findall(r"\.local|%tid|\bbar\.|barrier", ptx)


@pytest.mark.parametrize(("call", "message"), MISUSES)
def test_misuse_is_explained(tmp_path, call, message):
    result = compile_statement(tmp_path, host_compiler(), f"glass::thread::{call}")
    assert result.returncode != 0
    assert re.search(f"glass: .*{message}", result.stdout), result.stdout


@pytest.mark.parametrize("call", GLASS_ONLY)
def test_form_that_only_glass_has_is_refused(tmp_path, call):
    result = compile_statement(tmp_path, host_compiler(), f"glass::thread::{call}")
    assert result.returncode != 0
    assert "no matching function" in result.stdout


@needs_nvcc
def test_block_routine_is_refused_on_the_host(tmp_path):
    result = compile_statement(tmp_path, cuda_compiler(), "glass::trsv<float, 3>(p, p + 9)")
    assert result.returncode != 0
    assert "only glass::thread:: routines run on the host" in result.stdout
