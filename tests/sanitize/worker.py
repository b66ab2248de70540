"""The program that a tool watches. It names each case before it runs it, so a report follows its cause."""

import json
import sys
import time

import torch

from tests.sanitize.fused import launch_fused
from tests.sanitize.selection import Pick, make_case
from tests.support.optable.kernels import launch

FINISHED = "ran every case"


def main():
    torch.set_num_threads(1)
    for pick in json.loads(sys.argv[1]):
        is_fused = isinstance(pick[0], str)
        case = pick if is_fused else make_case(Pick(*pick))
        print(case, flush=True)
        # initcheck reports the copy of an element that was never written.
        for tensor in launch_fused(*case) if is_fused else launch(case):
            tensor.cpu()
        torch.cuda.synchronize()
    assert torch.cuda.max_memory_reserved() == 0, "the caching allocator would hide stray accesses"
    print(FINISHED, flush=True)
    # Autograd's thread takes the GIL to free tensors, and aborts the process if Python is exiting by then
    # (pytorch/pytorch#190489).
    time.sleep(1)


if __name__ == "__main__":
    main()
