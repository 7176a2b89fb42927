"""Runs the grouped_gemm extension, with the experts' sizes on the GPU."""

import importlib
import importlib.util

import torch

from . import Measurements, NotApplicableError, Request
from .common import require_native_bf16
from .experts import measure_product


def product(tokens: torch.Tensor, weights: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    output: torch.Tensor = importlib.import_module("grouped_gemm").ops.gmm(tokens, weights, sizes, trans_b=True)
    return output


def measure(request: Request) -> Measurements:
    # Where the profile has it, a failure to import is a failure.
    if "grouped-gemm" not in request.libraries and importlib.util.find_spec("grouped_gemm") is None:
        raise NotApplicableError("not installed")
    require_native_bf16(request)
    return measure_product(request, product)
