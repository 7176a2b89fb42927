"""What a process of either benchmark does around its training: it takes a device, and reports each precision."""

from __future__ import annotations

import dataclasses
import gc
import json
import os
import sys
from collections.abc import Callable
from importlib import metadata
from typing import Any

import torch
import torch.distributed as dist
from torchup_probes import Measurements, Request
from torchup_probes.common import has_native_bf16
from torchup_probes.distributed import begin, take_device
from torchup_probes.resources import cap_memory

# This takes the task, the precision, the batch size and the device, and returns the timings.
Train = Callable[[dict[str, Any], str, int, torch.device], Measurements]


def environment(device: torch.device) -> Measurements:
    # The order is reversed so that, of two copies of a package, the one that Python imports is listed.
    packages = {
        found.metadata["Name"].lower(): found.version
        for found in reversed(list(metadata.distributions()))
        if found.metadata["Name"]
    }
    return {
        "python": ".".join(map(str, sys.version_info[:3])),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda if device.type == "cuda" else None,
        "rocm": torch.version.hip,
        "cudnn": torch.backends.cudnn.version() if device.type == "cuda" else None,
        "packages": dict(sorted(packages.items())),
    }


def train_in_each_precision(request: Request, train: Train) -> Measurements:
    task = json.loads(os.environ["TORCHUP_TASK"])
    request = dataclasses.replace(request, device=os.environ["TORCHUP_DEVICE"])
    device, identity = take_device(request.device or "cpu")
    if request.on_cuda and torch.cuda.get_device_properties(device).is_integrated:
        cap_memory(request, device, lift=True)
    # This lets matrix products use TF32, as they do in the containers that Lambda runs. cuDNN uses it by default.
    torch.set_float32_matmul_precision("high")
    if int(os.environ["WORLD_SIZE"]) > 1:
        dist.init_process_group("nccl" if request.on_cuda else "gloo")
    facts: Measurements = {"environment": environment(device) | {"device": identity["name"]}}
    for precision, batch_size in task["runs"]:
        # Beginning a step also reports the facts of the one before, so they survive a crash in this one.
        begin(precision, facts)
        if precision == "bf16" and request.on_cuda and not has_native_bf16(request):
            facts = {precision: {"skipped": "this GPU has no native bf16"}}
            continue
        facts = {precision: train(task, precision, batch_size, device)}
        gc.collect()
        if request.on_cuda:
            torch.cuda.empty_cache()
    if dist.is_initialized():
        dist.barrier()
    return facts
