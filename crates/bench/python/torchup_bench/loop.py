"""Trains one model in each precision, and times every step without waiting for the GPU in between."""

import contextlib
import importlib.util
import os
import time
from typing import Any

import torch
import torch.distributed as dist
from torchup_probes import Measurements, NotApplicableError, Request
from torchup_probes.common import synchronize
from torchup_probes.matmul import Stopwatch
from torchup_probes.train import DTYPES, LOSS_SCALE

from .models import build
from .process import train_in_each_precision

WARM_UP_STEPS = 3
MIN_STEPS = 10
MAX_STEPS = 2000


def train(task: dict[str, Any], precision: str, batch_size: int, device: torch.device) -> Measurements:
    workload = build(task["model"], device, task["tiny"])
    model: Any = workload.model.train()
    if dist.is_initialized():
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if task["compile"]:
        torch.compiler.reset()
        (workload.compiled_part or model).compile()
    torch.manual_seed(int(os.environ["RANK"]))
    inputs = workload.batch(batch_size)
    optimiser = workload.optimiser()
    scaler = torch.amp.GradScaler(device.type, init_scale=LOSS_SCALE, enabled=precision == "fp16")

    def step() -> torch.Tensor:
        with torch.autocast(device.type, DTYPES[precision]) if precision != "fp32" else contextlib.nullcontext():
            loss: torch.Tensor = model(**inputs).loss
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        return loss.detach().float()

    losses = []
    for _ in range(WARM_UP_STEPS):
        started = time.perf_counter()
        losses.append(step())
        synchronize(device)
    # The last warm-up step shows how many steps fit in the time. All ranks must take the same number.
    steps = torch.tensor(int(task["seconds"] / (time.perf_counter() - started)), device=device)
    if dist.is_initialized():
        dist.all_reduce(steps, dist.ReduceOp.MAX)
    if device.type == "cuda":
        # cuDNN's search for algorithms during the warm-up takes all the memory that it can get, so it must not count.
        torch.cuda.reset_peak_memory_stats()
    clock = Stopwatch(device)
    for _ in range(min(max(int(steps), MIN_STEPS), MAX_STEPS)):
        clock.mark()
        losses.append(step())
    clock.mark()
    non_finite_losses = torch.stack(losses).isfinite().logical_not().sum()
    if dist.is_initialized():
        dist.all_reduce(non_finite_losses)
    return {
        "step_seconds": clock.laps(),
        # The scaler halves its scale whenever it skips the optimiser for gradients that are not finite.
        "is_finite": int(non_finite_losses) == 0 and (precision != "fp16" or scaler.get_scale() >= LOSS_SCALE / 8),
        "items_per_sample": workload.items_per_sample,
        "flops_per_sample": workload.flops_per_sample,
        "parameters": sum(weight.numel() for weight in workload.model.parameters()),
        "peak_memory_bytes": torch.cuda.max_memory_allocated() if device.type == "cuda" else None,
    }


def measure(request: Request) -> Measurements:
    os.environ["HF_HUB_OFFLINE"] = "1"
    if importlib.util.find_spec("transformers") is None:
        raise NotApplicableError("transformers, which has the models, is not installed")
    torch.backends.cudnn.benchmark = True
    return train_in_each_precision(request, train)
