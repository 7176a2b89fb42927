"""Takes real optimiser steps on a stack of linear layers that memorises one batch."""

from __future__ import annotations

import contextlib
import time

import torch
from torch import nn

from . import Measurements, NotApplicableError, Request
from .common import devices, has_native_bf16, torch_is_before
from .resources import cap_memory, require_room

# Divided by the width, this gives 1e-4 at 2048. Ten times that makes the loss spike on a healthy machine.
LEARNING_RATE_TIMES_WIDTH = 0.2
MAX_LEARNING_RATE = 2e-3
# The weights, the gradients and Adam's two states are all in fp32.
BYTES_PER_PARAMETER = {"weights_bytes": 4, "gradients_bytes": 4, "optimiser_bytes": 8}
DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}
# The default of 65536 would skip the first steps of a short run.
LOSS_SCALE = 256.0
# These are the first releases that train in each precision: fp16 takes autocast and a scaler, and bf16 only autocast.
# An older one raises an error, or turns autocast off and would have fp32 pass for that precision.
FIRST_RELEASE = {("cpu", "fp16"): (2, 3), ("mps", "bf16"): (2, 6), ("mps", "fp16"): (2, 8)}


def require_precision(device: torch.device, precision: str) -> None:
    first = FIRST_RELEASE.get((device.type, precision))
    if first is not None and torch_is_before(*first):
        raise NotApplicableError(f"torch {torch.__version__} has no mixed precision with {precision} on {device.type}")


def loss_scaler(device: torch.device, precision: str) -> torch.amp.GradScaler:
    if hasattr(torch.amp, "GradScaler"):
        return torch.amp.GradScaler(device.type, init_scale=LOSS_SCALE, enabled=precision == "fp16")
    # Before torch 2.3 the only scaler is CUDA's, which does nothing on any device while it is disabled.
    return torch.cuda.amp.GradScaler(init_scale=LOSS_SCALE, enabled=precision == "fp16")


def measure(request: Request) -> Measurements:
    options = request.options["train"]
    device = devices(request)[0]
    layers = options["layers"]
    batch_size = options["batch_size"]
    # A width that was asked for is tried as it is.
    width = options["size"] or request.scaled(2048 if request.on_gpu else 512)
    precision = options["precision"] or ("bf16" if has_native_bf16(request) else "fp32")
    require_precision(device, precision)
    parameters = layers * (width + 1) * width + width + 1
    memory = {name: size * parameters for name, size in BYTES_PER_PARAMETER.items()}
    activation_bytes = 8 * (layers + 1) * batch_size * width
    require_room(sum(memory.values()) + activation_bytes, cap_memory(request, device, lift=True))

    torch.manual_seed(options["seed"])
    with device:
        hidden = [module for _ in range(layers) for module in (nn.Linear(width, width), nn.GELU())]
        model = nn.Sequential(*hidden, nn.Linear(width, 1))
        inputs = torch.randn(batch_size, width)
        # The targets' mean gives every seed a first step downhill; to halve the loss, the model must
        # tell the inputs apart.
        targets = torch.tensor([1.5, -0.5]).repeat(batch_size)[:batch_size, None]
    optimiser = torch.optim.AdamW(model.parameters(), lr=min(LEARNING_RATE_TIMES_WIDTH / width, MAX_LEARNING_RATE))
    scaler = loss_scaler(device, precision)

    def current_loss() -> torch.Tensor:
        # An older torch refuses even a disabled autocast on Apple's GPU.
        with torch.autocast(device.type, DTYPES[precision]) if precision != "fp32" else contextlib.nullcontext():
            return nn.functional.mse_loss(model(inputs), targets)

    started = time.perf_counter()
    loss = current_loss()
    losses = [loss.item()]
    for _ in range(options["steps"]):
        optimiser.zero_grad(set_to_none=True)
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        loss = current_loss()
        losses.append(loss.item())
    return {
        "device": loss.device.type,
        "dtype": precision,
        "size": width,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        **memory,
        "peak_memory_bytes": torch.cuda.max_memory_allocated() if request.on_cuda else None,
        "train_seconds": time.perf_counter() - started,
        "losses": losses,
    }
