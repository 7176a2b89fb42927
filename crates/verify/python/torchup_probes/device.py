"""Every visible device takes an allocation and runs a kernel."""

import torch

from . import Measurements, Request

COUNT = 1000


def describe(device: torch.device) -> Measurements:
    numbers = torch.arange(1, COUNT + 1, device=device)
    total = (numbers * numbers).sum()
    description = {"type": total.device.type, "name": "CPU", "sum_of_squares": total.item()}
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        description |= {
            "name": properties.name,
            "arch": f"sm_{properties.major}{properties.minor}",
            "memory_mib": properties.total_memory >> 20,
        }
    return description


def measure(request: Request) -> Measurements:
    gpus = [torch.device("cuda", index) for index in range(torch.cuda.device_count())] if request.on_gpu else []
    return {
        "devices": [describe(device) for device in (gpus if request.on_gpu else [torch.device("cpu")])],
        "count": COUNT,
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda,
    }
