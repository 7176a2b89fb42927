"""A large matrix product: its error against float64 on the CPU, and its speed after warm-up."""

import time

import torch

from . import Measurements, Request
from .common import compare, dtype_name, fastest_dtype, synchronize

WARM_UPS = 3
REPEATS = 20
SAMPLED_LINES = 128


def measure(request: Request) -> Measurements:
    size, dtype = (8192 if request.on_gpu else 1024), fastest_dtype(request)
    a, b = (torch.randn(size, size, device=request.device, dtype=dtype) for _ in range(2))
    for _ in range(WARM_UPS):
        product = a @ b
    synchronize(request)
    started = time.perf_counter()
    for _ in range(REPEATS):
        product = a @ b
    synchronize(request)
    seconds = time.perf_counter() - started

    # An even grid crosses every tile of the kernel, at a cost that the CPU can bear.
    lines = torch.linspace(0, size - 1, SAMPLED_LINES).long()
    reference = a[lines].cpu().double() @ b[:, lines].cpu().double()
    return {
        "dtype": dtype_name(dtype),
        "size": size,
        "tflops": 2 * size**3 * REPEATS / seconds / 1e12,
        "comparisons": [compare("product", product[lines][:, lines], reference)],
    }
