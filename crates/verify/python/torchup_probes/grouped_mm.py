"""Runs torch's own grouped matrix product."""

import torch
import torch.nn.functional as F

from . import Measurements, NotApplicableError, Request
from .common import require_native_bf16, torch_is_before
from .experts import measure_product


def product(tokens: torch.Tensor, weights: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    return F.grouped_mm(tokens, weights.transpose(-2, -1), offs=sizes.cumsum(0).int())


def measure(request: Request) -> Measurements:
    if not hasattr(F, "grouped_mm") and torch_is_before(2, 10):
        raise NotApplicableError(f"torch {torch.__version__} has no grouped_mm")
    if request.on_gpu:
        require_native_bf16(request)
    return measure_product(request, product)
