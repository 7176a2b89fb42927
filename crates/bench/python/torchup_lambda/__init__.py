"""The seven workloads of Lambda's GPU benchmark, on synthetic data.

The aim is a figure that can be set beside Lambda's published ones. Several things here are therefore done in a slower
way than is possible, because that is how their benchmark does them. Making one faster spoils the comparison.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch


class Arithmetic(enum.Enum):
    """How a model uses the two floating-point formats."""

    # Everything is fp32, which means TF32 for products on a GPU that has it.
    FP32 = enum.auto()
    # The weights are fp32, and torch chooses the format of each operation.
    AUTOCAST = enum.auto()
    # The whole model is fp16, and the optimiser updates an fp32 copy of it. NVIDIA's apex library calls this O2.
    HALF_MODEL = enum.auto()


@dataclass(frozen=True)
class Batch:
    # These are on the host or on the device, wherever Lambda's are when the clock starts.
    tensors: Sequence[torch.Tensor]
    # The throughput counts the batch as this many images, sequences, tokens, frames or audio samples.
    items: int


def copy_to_device(batch: Batch, device: torch.device) -> list[torch.Tensor]:
    return [tensor.to(device) for tensor in batch.tensors]


def zero_rate(step: int) -> float:
    """Most of Lambda's models train at a rate of zero. The optimiser still does all of its work."""
    return 0.0


@dataclass(frozen=True)
class Workload:
    """A model in one precision, and everything else that the loop needs to train it."""

    # The model takes the tensors that `load` returns, and returns the loss.
    model: torch.nn.Module
    arithmetic: Arithmetic
    # This takes the batch size and the device, and returns the batches that the loop goes through again and again.
    make_batches: Callable[[int, torch.device], list[Batch]]
    make_optimiser: Callable[[list[torch.Tensor]], torch.optim.Optimizer]
    # This turns a batch into the model's arguments. Its time counts as part of the step.
    load: Callable[[Batch, torch.device], list[torch.Tensor]] = copy_to_device
    # This takes the number of steps so far.
    learning_rate: Callable[[int], float] = zero_rate
    # This takes the weights, and limits their gradients.
    clip_gradients: Callable[[list[torch.Tensor]], object] | None = None
    # In fp16 the loss is multiplied by a scale, which starts here and is halved whenever a gradient overflows.
    loss_scale: float = 65536.0
    cudnn_autotuning: bool = False
    warm_up_steps: int = 3
    # A model whose speed depends on the processor needs more, because its steps vary more.
    min_timed_steps: int = 6
