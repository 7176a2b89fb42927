"""Trains one of Lambda's models in each precision. Like Lambda's loops, it waits for the device around every step."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import os
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torchup_bench.process import train_in_each_precision
from torchup_probes import Measurements, Request
from torchup_probes.common import synchronize

from . import Arithmetic, Batch, Workload, bert, gnmt, resnet50, ssd, tacotron2, waveglow
from .optimisers import MasterWeights

# Each of these takes the precision, and whether the model is to be tiny.
BUILDERS: dict[str, Callable[[str, bool], Workload]] = {
    "ssd": ssd.build,
    "bert_base_squad": bert.build_base,
    "bert_large_squad": bert.build_large,
    "gnmt": gnmt.build,
    "resnet50": resnet50.build,
    "tacotron2": tacotron2.build,
    "waveglow": waveglow.build,
}
PRECISIONS = ("fp32", "fp16")
DEFAULT_SECONDS = 3.0
MAX_TIMED_STEPS = 2000
# Gradients that overflow even at this scale will not be cured by a smaller one.
MIN_LOSS_SCALE = 1.0
# cuDNN tries its ten likeliest algorithms for each convolution by default, which takes three minutes over the suite.
# On an H100, four take half as long and give the same speed within 1%.
CUDNN_ALGORITHMS_TO_TRY = 4


def build(name: str, precision: str, device: torch.device, tiny: bool) -> Workload:
    if name not in BUILDERS:
        raise ValueError(f"Lambda's suite has no model {name!r}; its models are {', '.join(BUILDERS)}")
    if precision not in PRECISIONS:
        raise ValueError(f"Lambda's suite has no precision {precision!r}; it has {' and '.join(PRECISIONS)}")
    torch.manual_seed(0)
    with device:
        return BUILDERS[name](precision, tiny)


@dataclasses.dataclass(frozen=True)
class StepResult:
    seconds: float
    items: int
    loss: float
    # This is false if the optimiser was skipped because a gradient overflowed.
    has_updated: bool


class Trainer:
    """Holds a model with its optimiser, and takes training steps."""

    def __init__(self, workload: Workload, device: torch.device) -> None:
        self.workload = workload
        self.device = device
        self.steps_taken = 0

        self.model = workload.model.train()
        if workload.arithmetic is Arithmetic.HALF_MODEL:
            self.model.half()
        if dist.is_initialized():
            self.model = torch.nn.parallel.DistributedDataParallel(self.model, gradient_as_bucket_view=True)

        self.weights: list[torch.Tensor] = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.master: MasterWeights | None = None
        if workload.arithmetic is Arithmetic.HALF_MODEL:
            self.master = MasterWeights(self.weights)
            self.weights = self.master.weights
        self.optimiser = workload.make_optimiser(self.weights)
        uses_fp16 = workload.arithmetic is not Arithmetic.FP32
        self.scaler = torch.amp.GradScaler(device.type, init_scale=workload.loss_scale, enabled=uses_fp16)

    def step(self, batch: Batch) -> StepResult:
        """Trains on a batch. A try that overflows is repeated, since it leaves out the optimiser and so looks fast."""
        while True:
            scale = self.scaler.get_scale()
            synchronize(self.device)
            started = time.perf_counter()
            loss = self.compute_gradients(batch)
            self.update_weights()
            synchronize(self.device)
            seconds = time.perf_counter() - started

            # The ranks share their gradients, so they all overflow together and repeat the same steps.
            has_updated = self.scaler.get_scale() >= scale
            if has_updated or scale <= MIN_LOSS_SCALE:
                self.steps_taken += 1
                return StepResult(seconds, batch.items, loss, has_updated)

    def compute_gradients(self, batch: Batch) -> float:
        """Runs the forward and backward passes, and returns the loss."""
        inputs = self.workload.load(batch, self.device)
        with self.autocast():
            loss: torch.Tensor = self.model(*inputs)
        loss_value = loss.item()
        self.scaler.scale(loss).backward()
        return loss_value

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        if self.workload.arithmetic is Arithmetic.AUTOCAST:
            return torch.autocast(self.device.type, torch.float16)
        return contextlib.nullcontext()

    def update_weights(self) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = self.workload.learning_rate(self.steps_taken)
        if self.master is not None:
            self.master.take_gradients()
        # This also looks for overflow. In fp32 the scaler is off, and only passes `step` on to the optimiser.
        self.scaler.unscale_(self.optimiser)
        if self.workload.clip_gradients is not None:
            self.workload.clip_gradients(self.weights)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        if self.master is not None:
            self.master.update_model()
        self.optimiser.zero_grad()


def sum_over_ranks(values: list[int], device: torch.device) -> list[int]:
    if not dist.is_initialized():
        return values
    totals = torch.tensor(values, device=device)
    dist.all_reduce(totals)
    return totals.tolist()


def on_any_rank(condition: bool, device: torch.device) -> bool:
    return sum_over_ranks([int(condition)], device)[0] > 0


def train(task: dict[str, Any], precision: str, batch_size: int, device: torch.device) -> Measurements:
    workload = build(task["model"], precision, device, task["tiny"])
    torch.backends.cudnn.benchmark = workload.cudnn_autotuning
    torch.backends.cudnn.benchmark_limit = CUDNN_ALGORITHMS_TO_TRY
    trainer = Trainer(workload, device)
    torch.manual_seed(int(os.environ["RANK"]))
    batches = workload.make_batches(batch_size, device)

    warm_up = []
    for index in range(workload.warm_up_steps):
        warm_up.append(trainer.step(batches[index % len(batches)]))
    if device.type == "cuda":
        # cuDNN's search for algorithms during the warm-up takes all the memory that it can get, so it must not count.
        torch.cuda.reset_peak_memory_stats()

    # The batches may differ in speed, so only whole passes over them are timed. All ranks must take the same number.
    timed: list[StepResult] = []
    while len(timed) < MAX_TIMED_STEPS:
        for batch in batches:
            timed.append(trainer.step(batch))
        has_time_left = sum(step.seconds for step in timed) < task.get("seconds", DEFAULT_SECONDS)
        if len(timed) >= workload.min_timed_steps and not on_any_rank(has_time_left, device):
            break

    is_finite = all(step.has_updated and math.isfinite(step.loss) for step in warm_up + timed)
    return {
        "step_seconds": [step.seconds for step in timed],
        "step_items": sum_over_ranks([step.items for step in timed], device),
        "is_finite": not on_any_rank(not is_finite, device),
        "parameters": sum(weight.numel() for weight in workload.model.parameters()),
        "peak_memory_bytes": torch.cuda.max_memory_allocated() if device.type == "cuda" else None,
    }


def measure(request: Request) -> Measurements:
    return train_in_each_precision(request, train)
