"""Lets the probes share one machine: they take turns on the device, and each has a cap on its memory."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import functools
import gc
import os
from collections.abc import Callable, Iterator

import torch

from . import Measurements, Request

# This is enough for every probe at its full size. On unified memory, a large allocation can freeze the host.
USUAL_CAP_BYTES = 3 << 30
# The rest is left to CUDA's own libraries, and to whoever else is on the card.
SHARE_OF_FREE = 0.8
MAX_HALVINGS = 6
OUT_OF_MEMORY = ("out of memory", "ALLOC_FAILED", "can't allocate memory")


@functools.lru_cache(maxsize=None)
def timing_lock(timing_file: str) -> int:
    """Opens the file that a probe locks to use the GPU before the gate opens, and exclusively to time a kernel."""
    return os.open(timing_file, os.O_RDWR | os.O_CREAT)


def claim_device(request: Request) -> None:
    """Fails if the device is not there, and waits for this probe's turn. Nothing falls back to the CPU."""
    # Even making a CUDA context can slow the kernels of another process.
    fcntl.flock(timing_lock(request.timing_file), fcntl.LOCK_SH)
    if request.device == "mps" and not torch.backends.mps.is_available():
        raise RuntimeError(f"torch {torch.__version__} cannot reach Metal: that takes macOS 14 and an arm64 Python")
    if request.on_cuda:
        if not torch.backends.cuda.is_built():
            raise RuntimeError(f"torch {torch.__version__} is a CPU-only build")
        # Unlike is_available(), this says why there is no GPU.
        torch.cuda.init()
        cap_memory(request, torch.device("cuda", 0))
    if request.gate_file is not None:
        fcntl.flock(timing_lock(request.timing_file), fcntl.LOCK_UN)
        with open(request.gate_file) as gate:
            fcntl.flock(gate, fcntl.LOCK_SH)


@contextlib.contextmanager
def timing(request: Request) -> Iterator[None]:
    """Keeps every other probe off the GPU for the length of the block."""
    lock = timing_lock(request.timing_file)
    # Let go first, or two probes that each hold it shared could wait for one another.
    fcntl.flock(lock, fcntl.LOCK_UN)
    fcntl.flock(lock, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(lock, fcntl.LOCK_SH)


def cap_memory(request: Request, device: torch.device, *, lift: bool = False) -> int:
    """Limits torch's allocator, and returns the limit. `lift` is for a size that the user has asked for."""
    on_host = (request.host_memory_bytes or USUAL_CAP_BYTES * 2) // 2
    if device.type != "cuda":
        return on_host if lift else min(on_host, USUAL_CAP_BYTES)
    free, total = torch.cuda.mem_get_info(device)
    cap = int((free + torch.cuda.memory_reserved(device)) * SHARE_OF_FREE)
    if torch.cuda.get_device_properties(device).is_integrated:
        # There CUDA calls only unused memory free, and leaves out the page cache that the system would give up.
        cap = on_host
    if not lift:
        cap = min(cap, USUAL_CAP_BYTES)
    torch.cuda.set_per_process_memory_fraction(min(cap / total, 1.0), device)
    return cap


def require_room(needed: int, cap: int) -> None:
    """Call this before allocating: on the CPU and on Metal there is no cap, and the system kills a greedy process."""
    if needed > cap:
        raise MemoryError(f"out of memory: it needs {needed >> 20} MiB, and {cap >> 20} MiB can be spared")


def is_out_of_memory(error: Exception) -> bool:
    """torch has an exception of its own only for CUDA's allocator, so the other cases are known by their words."""
    return any(words in str(error) for words in OUT_OF_MEMORY)


def measure_within_memory(measure: Callable[[Request], Measurements], request: Request) -> Measurements:
    """Halves the probe's size each time that it runs out of memory."""
    while True:
        torch.manual_seed(0)
        try:
            return {**measure(request), "halvings": request.halvings}
        except (RuntimeError, MemoryError) as error:
            if request.halvings == MAX_HALVINGS or not is_out_of_memory(error):
                raise
        gc.collect()
        torch.cuda.empty_cache()
        request = dataclasses.replace(request, halvings=request.halvings + 1)
