"""Compares a mixture-of-experts product and its gradients with a float64 matmul for each expert."""

from typing import Callable

import torch

from . import Measurements, Request
from .common import compare, dtype_name, exact, fastest_dtype

# One expert gets no tokens: kernels have left its gradient uninitialised.
TOKENS_PER_EXPERT = [3000, 0, 5000, 1234, 7000, 150]
WIDTH = 576
HIDDEN = 1536
CPU_DIVISOR = 12

# Such a function takes the tokens, the weights as (expert, hidden, width), and each expert's number of tokens.
GroupedProduct = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def measure_product(request: Request, product: GroupedProduct) -> Measurements:
    divisor = 1 if request.on_gpu else CPU_DIVISOR
    dtype = fastest_dtype(request)
    sizes = [request.scaled(size // divisor) for size in TOKENS_PER_EXPERT]
    width = WIDTH // divisor
    hidden = HIDDEN // divisor
    tokens = torch.randn(sum(sizes), width, device=request.device, dtype=dtype, requires_grad=True)
    weights = torch.randn(len(sizes), hidden, width, device=request.device, dtype=dtype, requires_grad=True)
    upstream = torch.randn(sum(sizes), hidden, device=request.device, dtype=dtype)
    output = product(tokens, weights, torch.tensor(sizes, device=request.device))
    # Fresh memory is all zeros, which would hide a gradient that is never written. The allocator reuses this block.
    torch.full_like(weights, torch.nan)
    output.backward(upstream)

    exact_tokens = exact(tokens)
    exact_weights = exact(weights)
    reference = torch.cat([part @ weight.T for part, weight in zip(exact_tokens.split(sizes), exact_weights)])
    reference.backward(upstream.double())
    return {
        "dtype": dtype_name(dtype),
        "experts": len(sizes),
        "tokens": sum(sizes),
        "comparisons": [
            compare("output", output, reference),
            compare("input gradient", tokens.grad, exact_tokens.grad),
            compare("weight gradient", weights.grad, exact_weights.grad),
        ],
    }
