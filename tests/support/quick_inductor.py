"""Importing this spares a process those parts of Inductor's set-up that take longer than the tests."""

from torch._inductor import config, cpu_vec_isa

# Inductor tries out each extension of AVX-512 in a new Python process.
cpu_vec_isa.supported_vec_isa_list[:] = [
    each for each in cpu_vec_isa.supported_vec_isa_list if "avx512" not in str(each)
]
# Precompiling the headers saves time only when several packages are built.
config.aot_inductor.precompile_headers = False
config.triton.autotune_pointwise = False
