"""The models that `torchup bench` trains, and its loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Workload:
    model: torch.nn.Module
    # The keyword arguments of the model for a batch of this size, labels included. Its output has the `loss`.
    batch: Callable[[int], dict[str, torch.Tensor]]
    optimiser: Callable[[], torch.optim.Optimizer]
    # What a sample counts as in the throughput, such as its tokens.
    items_per_sample: int
    # Of the matrix products and convolutions of one sample, forward and backward.
    flops_per_sample: float
    # What `--compile` compiles, where that is not the whole model.
    compiled_part: torch.nn.Module | None = None
