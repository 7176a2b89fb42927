"""Every visible device takes an allocation and runs a kernel."""

import os

import torch

from . import Measurements, Request
from .common import architecture, devices, identify

COUNT = 1000


def describe(device: torch.device) -> Measurements:
    numbers = torch.arange(1, COUNT + 1, device=device)
    total = (numbers * numbers).sum()
    description = identify(device) | {"type": total.device.type, "sum_of_squares": total.item()}
    if device.type == "cuda":
        free, capacity = torch.cuda.mem_get_info(device)
        description |= {"arch": architecture(device), "memory_mib": capacity >> 20, "free_mib": free >> 20}
    return description


def measure(request: Request) -> Measurements:
    return {
        "devices": [describe(device) for device in devices(request)],
        "count": COUNT,
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
        "rocm": getattr(torch.version, "rocm", None) or torch.version.hip,
        "cuda_visible_devices": os.environ.get("CUDA_VISIBLE_DEVICES"),
    }
