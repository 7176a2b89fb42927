"""Compares attention over packed documents with plain float64 attention on each document alone."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import math
from typing import Any

import torch

from . import Measurements, NotApplicableError, Request
from .common import compare, exact, require_native_bf16, torch_is_before

BOUNDARIES = [0, 1000, 4096]
HEADS = 9
HEAD_SIZE = 64
MODULE = "torch.nn.attention.varlen"


def causal_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """Computes one head of one document, with no fused kernel."""
    scores = q @ k.T / math.sqrt(HEAD_SIZE)
    future = torch.ones_like(scores, dtype=torch.bool).triu(1)
    return scores.masked_fill(future, -math.inf).softmax(-1) @ v


def has_module() -> bool:
    try:
        return importlib.util.find_spec(MODULE) is not None
    except ModuleNotFoundError:
        # The oldest releases lack even the package that would hold it.
        return False


def has_flash_attention() -> bool:
    q = torch.zeros(1, HEADS, 128, HEAD_SIZE, device="cuda", dtype=torch.bfloat16)
    return torch.backends.cuda.can_use_flash_attention(torch.backends.cuda.SDPAParams(q, q, q, None, 0.0, True, False))


def measure(request: Request) -> Measurements:
    require_native_bf16(request)
    if torch_is_before(2, 10) and not has_module():
        raise NotApplicableError(f"torch {torch.__version__} has no varlen_attn")
    if torch.version.hip and not has_flash_attention():
        raise NotApplicableError("ROCm has no stable flash attention for this GPU")
    varlen_attn = importlib.import_module(MODULE).varlen_attn
    # torch 2.11 replaced the flag by a window.
    has_window = "window_size" in inspect.signature(varlen_attn).parameters
    causal: dict[str, Any] = {"window_size": (-1, 0)} if has_window else {"is_causal": True}

    boundaries = [request.scaled(boundary) for boundary in BOUNDARIES]
    tokens = boundaries[-1]
    shape = (tokens, HEADS, HEAD_SIZE)
    inputs = [torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in "qkv"]
    upstream = torch.randn_like(inputs[0])
    offsets = torch.tensor(boundaries, device="cuda", dtype=torch.int32)
    output = varlen_attn(*inputs, offsets, offsets, tokens, tokens, **causal)
    output.backward(upstream)

    exact_inputs = [exact(tensor) for tensor in inputs]
    reference = torch.empty(shape, device="cuda", dtype=torch.float64)
    for start, end in zip(boundaries, boundaries[1:]):
        # Going head by head keeps the score matrices small.
        for head in range(HEADS):
            part = causal_attention(*(tensor[start:end, head] for tensor in exact_inputs))
            part.backward(upstream[start:end, head].double())
            reference[start:end, head] = part.detach()

    gradients = [
        compare(f"{name} gradient", tensor.grad, twin.grad) for name, tensor, twin in zip("qkv", inputs, exact_inputs)
    ]
    return {
        "dtype": "bf16",
        "documents": len(BOUNDARIES) - 1,
        "tokens": tokens,
        "comparisons": [compare("output", output, reference), *gradients],
    }
