"""Times copies within each device's memory, and from the host into it."""

import torch

from . import Measurements, Request
from .common import devices, identify, seconds_per_call
from .resources import cap_memory, require_room, timing

HOST_BYTES = 64 << 20
# These are far larger than any GPU's cache, which a small buffer would measure instead.
BYTES_ON = {"cuda": 1 << 30, "mps": 256 << 20, "cpu": HOST_BYTES}


def measure_device(request: Request, device: torch.device, size: int) -> Measurements:
    require_room(size * 5 // 2, cap_memory(request, device))
    source = torch.randint(1 << 62, (size // 8,), device=device)
    copy = torch.zeros_like(source)
    host = torch.arange(min(size, HOST_BYTES) // 8, pin_memory=True) if request.on_cuda else None
    row = identify(device)
    with timing(request):
        # A copy reads and writes each byte.
        row["gbps"] = 2 * size / seconds_per_call(device, lambda: copy.copy_(source), 10) / 1e9
        row["intact"] = torch.equal(copy, source)
        if host is not None:
            landing = copy[: len(host)]
            seconds = seconds_per_call(device, lambda: landing.copy_(host, non_blocking=True), 3)
            row["host_to_device_gbps"] = host.numel() * host.element_size() / seconds / 1e9
            row["intact"] &= torch.equal(landing, torch.arange(len(host), device=device))
    return row


def measure(request: Request) -> Measurements:
    size = request.scaled(BYTES_ON[request.device or "cpu"])
    rows = [measure_device(request, device, size) for device in devices(request)]
    return {"bytes": size, "gbps": min(row["gbps"] for row in rows), "devices": rows}
