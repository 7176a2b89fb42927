"""bf16 is native, and its arithmetic agrees with float64 on the CPU."""

import torch

from . import Measurements, NotApplicableError, Request
from .common import compare, dtype_name, fastest_dtype, has_native_bf16


def measure(request: Request) -> Measurements:
    if not request.on_cuda:
        where = "on Apple's GPU the checks use fp16 and fp32" if request.on_gpu else "on the CPU the checks use fp32"
        raise NotApplicableError(where)
    # The values are far beyond the range of fp16, so that fp16 in disguise overflows.
    a, b = (torch.randn(256, 256).mul(1e6).bfloat16() for _ in range(2))
    comparisons = []
    if has_native_bf16(request):
        comparisons = [
            compare("product", a.cuda() * b.cuda(), a.double() * b.double()),
            compare("matmul", a.cuda() @ b.cuda(), a.double() @ b.double()),
        ]
    return {"native": has_native_bf16(request), "dtype": dtype_name(fastest_dtype(request)), "comparisons": comparisons}
