"""The headers compile under the NVRTC that comes with PyTorch, which has no other header to offer."""

import ctypes

import pytest
import torch

from tests.headers.toolchain import INCLUDE

KERNEL = """
extern "C" __global__ void kernel(float* A, float* x, double* B) {
  glass::stage<float>(36, A + 36, A);
  glass::warp::potrf<float, 6>(A);
  glass::thread::trsv<float, 6>(A, x);
  glass::gemv_reduced<float, 6, 6>(1, A, x, 0, x + 6);
  glass::warp::gemm<double, 3, 3, 3>(1, B, B + 9, B + 18);
}
"""


@pytest.mark.gpu_build
def test_every_header_compiles():
    nvrtc = ctypes.CDLL(f"libnvrtc.so.{torch.version.cuda.partition('.')[0]}")
    headers = ["glass.cuh", *(f"glass/detail/{path.name}" for path in INCLUDE.glob("glass/detail/*.cuh"))]
    source = "".join(f"#include <{header}>\n" for header in headers) + KERNEL
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    assert nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None) == 0
    options = (ctypes.c_char_p * 4)(
        b"-std=c++17", b"-default-device", b"-arch=sm_90", f"-I{INCLUDE}".encode()
    )
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == 0 and not log.value, log.value.decode()
