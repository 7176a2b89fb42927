"""torch.compile makes a kernel, whose output and gradient agree with eager float64."""

import time

import torch
import torch.nn.functional as F

# compile_fx takes seconds to import. Importing it here spends them while the timed probes have the GPU.
from torch._inductor import compile_fx, config, metrics  # noqa: F401

from . import Measurements, NotApplicableError, Request
from .common import compare, exact


def fusable(x: torch.Tensor) -> torch.Tensor:
    return F.gelu(x) * 2 + x.sin()


def measure(request: Request) -> Measurements:
    if request.device == "mps":
        raise NotApplicableError("torch.compile for Apple's GPU is a prototype")
    if request.on_cuda and torch.cuda.get_device_capability() < (7, 0):
        raise NotApplicableError("Triton needs sm_70 or later")
    if hasattr(config, "cpp_cache_precompile_headers"):
        # Precompiled headers would go to a cache that outlives this probe, and take longer than its two kernels.
        config.cpp_cache_precompile_headers = False
    size = request.scaled(4096 if request.on_gpu else 256)
    x = torch.randn(size, size, device=request.device, requires_grad=True)
    upstream = torch.randn_like(x)
    started = time.perf_counter()
    output = torch.compile(fusable, dynamic=False)(x)
    output.backward(upstream)
    seconds = time.perf_counter() - started

    exact_x = exact(x)
    reference = fusable(exact_x)
    reference.backward(upstream.double())
    return {
        "dtype": "fp32",
        "kernels": metrics.generated_kernel_count,
        "compile_seconds": seconds,
        "comparisons": [compare("output", output, reference), compare("gradient", x.grad, exact_x.grad)],
    }
