"""Fifty real optimiser steps on a stack of linear layers that memorises one batch."""

import time

import torch
from torch import nn

from . import Measurements, Request
from .common import has_native_bf16

STEPS = 50
LAYERS = 8
BATCH_SIZE = 16
# Divided by the width, this gives 1e-4 at 2048. Ten times that makes the loss spike on a healthy machine.
LEARNING_RATE_TIMES_WIDTH = 0.2


def measure(request: Request) -> Measurements:
    width = 2048 if request.on_gpu else 512
    with torch.device(str(request.device)):
        hidden = [module for _ in range(LAYERS) for module in (nn.Linear(width, width), nn.GELU())]
        model = nn.Sequential(*hidden, nn.Linear(width, 1))
        inputs, targets = torch.randn(BATCH_SIZE, width), torch.randn(BATCH_SIZE, 1)
    optimiser = torch.optim.AdamW(model.parameters(), lr=LEARNING_RATE_TIMES_WIDTH / width)
    in_bf16 = has_native_bf16(request)

    losses = []
    started = time.perf_counter()
    for _ in range(STEPS):
        with torch.autocast(str(request.device), dtype=torch.bfloat16, enabled=in_bf16):
            loss = nn.functional.mse_loss(model(inputs), targets)
        optimiser.zero_grad(set_to_none=True)
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return {
        "device": loss.device.type,
        "dtype": "bf16" if in_bf16 else "fp32",
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "train_seconds": time.perf_counter() - started,
        "peak_memory_bytes": torch.cuda.max_memory_allocated() if request.on_gpu else None,
        "losses": losses,
    }
