"""The models that `torchup bench` trains, and its loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Workload:
    """A model, and everything else that the loop needs to train it and to count its work."""

    model: torch.nn.Module
    # Returns the model's keyword arguments for a batch of this size. They include labels, so the output has a `loss`.
    batch: Callable[[int], dict[str, torch.Tensor]]
    optimiser: Callable[[], torch.optim.Optimizer]
    # The throughput counts each sample as this many items, such as its number of tokens.
    items_per_sample: int
    # This counts the matrix products and convolutions for one sample, forward and backward.
    flops_per_sample: float
    # If this is set, `--compile` compiles it in place of the whole model.
    compiled_part: torch.nn.Module | None = None
