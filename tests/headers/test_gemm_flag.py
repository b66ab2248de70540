"""gemm's third flag: what each spelling computes, and that only a plain `true` warns."""

import re

import pytest

from .toolchain import HERE, INCLUDE, build, cuda_compiler, host_compiler, needs_nvcc, run

SOURCE = HERE / "gemm_flag.cu"
CALLS = {n for n, line in enumerate(SOURCE.read_text().splitlines(), 1) if "::gemm<" in line}
HOST_CALLS = set(sorted(CALLS)[-4:])
MACRO = "-DGLASS_GEMM_ROW_MAJOR_C"

# The memory of a 2 x 3 product, where A's holds 1 to 4 and B's 5 to 10.
NONE = "23 34 31 46 39 58"
ALL = "21 24 27 47 54 61"
C_ALONE = "23 31 39 34 46 58"

AMBIGUOUS = [("-DFLAG=true", ALL), ("-DFLAG=1", ALL), (f"-DFLAG=true {MACRO}=0", ALL)]
CLEAR = [
    ("-DFLAG=false", NONE),
    ("-DFLAG=0", NONE),
    ("-DFLAG=glass::GemmRowMajor::None", NONE),
    ("-DFLAG=glass::GemmRowMajor::All", ALL),
    ("-DFLAG=glass::GemmRowMajor::C", C_ALONE),
    (f"-DFLAG=true {MACRO}", C_ALONE),
    (f"-DFLAG=true {MACRO}=", C_ALONE),
    (f"-DFLAG=false {MACRO}", NONE),
    (f"-DFLAG=glass::GemmRowMajor::All {MACRO}", ALL),
]


def warned_lines(output):
    return {
        int(n) for n in re.findall(r"gemm_flag\.cu[:(](\d+).*warning.*Write glass::GemmRowMajor::All", output)
    }


def test_every_spelling_keeps_its_meaning_in_one_program(tmp_path):
    """Nothing is inlined at -O0, so the linker would merge two meanings that shared a name."""
    objects = []
    for index, (options, _) in enumerate(AMBIGUOUS + CLEAR):
        allowed = ["-Wno-deprecated-declarations"] if index < len(AMBIGUOUS) else []
        command = [*host_compiler(), "-O0", "-c", *allowed, *options.split()]
        objects.append(build(f"gemm_flag.{index}", SOURCE, command))
    main = tmp_path / "main.cpp"
    main.write_text("int main() {}\n")
    linked = run(host_compiler()[0], main, *objects, "-o", tmp_path / "program")
    assert linked.returncode == 0, linked.stdout
    printed = [line.strip() for line in run(tmp_path / "program").stdout.splitlines()]
    assert printed == [product for _, product in AMBIGUOUS + CLEAR for _ in HOST_CALLS]


@pytest.mark.parametrize("include", ["-I", "-isystem"])
@pytest.mark.parametrize("options", [options for options, _ in AMBIGUOUS])
def test_plain_true_warns_at_each_call(options, include):
    command = [*host_compiler(), "-Wno-error", "-fsyntax-only", include, INCLUDE]
    result = run(*command, *options.split(), SOURCE)
    assert result.returncode == 0, result.stdout
    assert warned_lines(result.stdout) == HOST_CALLS, result.stdout


@needs_nvcc
def test_plain_true_warns_at_each_call_under_nvcc(tmp_path):
    command = [cuda_compiler()[0], "-std=c++17", "-c", "-isystem", INCLUDE, "-DFLAG=true"]
    result = run(*command, SOURCE, "-o", tmp_path / "out.o")
    assert result.returncode == 0, result.stdout
    assert warned_lines(result.stdout) == CALLS, result.stdout


@needs_nvcc
def test_macro_silences_nvcc():
    assert build("gemm_flag.macro", SOURCE, [*cuda_compiler(), "-c", "-DFLAG=true", MACRO]).is_file()
