"""Runs one rank of a job: a matmul, an all-reduce and DDP steps.

It announces each step, so that torchup can say where a rank has hung.
"""

from __future__ import annotations

import dataclasses
import datetime
import hashlib
import json
import os
import platform
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch import nn

from . import Measurements, Request
from .common import dtype_name, fastest_dtype, identify, seconds_per_call, synchronize
from .matmul import Product

MATMUL_SIZE = {"cuda": 8192, "cpu": 256}
ALL_REDUCE_BYTES = {"cuda": 256 << 20, "cpu": 4 << 20}
ROUNDS = 5
STEPS = 8
WIDTH = 64
# The all-reduce adds whole numbers that repeat with this period. Over thousands of ranks they stay exact in fp32.
PERIOD = 251
# torchup's own deadlines are shorter than this, and can name the rank that is at fault.
TORCH_TIMEOUT = datetime.timedelta(hours=1)


def begin(step: str, facts: Measurements | None = None) -> None:
    """Tells torchup that a step begins, with what has been measured since the last one."""
    print(f"\ntorchup-step {json.dumps([step, facts or {}])}", flush=True)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def take_device(kind: str) -> tuple[torch.device, Measurements]:
    if kind != "cuda":
        torch.set_num_threads(1)
        return torch.device(kind), identify(torch.device(kind))
    torch.cuda.init()
    # A scheduler may show each rank only its own GPU. With too few, two ranks get one, which is then reported.
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    number = visible[device.index] if all(entry.isdigit() for entry in visible) else str(device.index)
    facts = identify(device)
    return device, {**facts, "gpu": number, "uuid": facts["uuid"] or f"GPU {number}"}


def environment(device: torch.device) -> Measurements:
    folders = [folder for folder in sys.path if os.path.isdir(folder)]
    packages = sorted(name for folder in folders for name in os.listdir(folder) if name.endswith("-info"))
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("NCCL_", "FI_")))
    return {
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "nccl": ".".join(map(str, torch.cuda.nccl.version())) if device.type == "cuda" else None,
        "packages": digest(repr(packages).encode()),
        "variables": digest(repr(variables).encode()),
    }


def compute(request: Request, device: torch.device) -> Measurements:
    dtype = fastest_dtype(request)
    product = Product(device, MATMUL_SIZE[device.type], dtype)
    tflops = product.teraflop / seconds_per_call(device, product.compute, 20 if request.on_gpu else 1)
    return {"dtype": dtype_name(dtype), "tflops": tflops, "comparisons": [product.compare("product")]}


def all_reduce(device: torch.device) -> tuple[Measurements, float]:
    """Returns the measurements, and the time that this rank takes to join in while the others wait."""
    size = dist.get_world_size()
    size_in_bytes = ALL_REDUCE_BYTES[device.type]
    pattern = torch.arange(size_in_bytes // 4, device=device, dtype=torch.int32).remainder_(PERIOD).float()
    wrong = 0
    seconds = []
    joining = []
    for _ in range(ROUNDS + 1):
        values = pattern + dist.get_rank()
        begin("a barrier")
        dist.barrier()
        synchronize(device)
        begin("all-reduce")
        started = time.perf_counter()
        work = dist.all_reduce(values, async_op=True)
        joining.append(time.perf_counter() - started)
        # A rank that never gets here is the one for which the others wait.
        begin("all-reduce")
        if work is not None:
            work.wait()
        synchronize(device)
        seconds.append(time.perf_counter() - started)
        wrong += int((values != pattern * size + size * (size - 1) // 2).sum())
    facts = {
        "wrong_sums": wrong,
        "all_reduce_bytes": size_in_bytes,
        "all_reduce_seconds": statistics.median(seconds[1:]),
    }
    return facts, statistics.median(joining)


def train(device: torch.device) -> tuple[Measurements, float]:
    """Returns the measurements, and the time that a step takes this rank without the others."""
    # Each rank starts from other weights and has other data.
    torch.manual_seed(dist.get_rank())
    network = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.Linear(WIDTH, 1)).to(device)
    model = nn.parallel.DistributedDataParallel(network)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.05)
    inputs = torch.randn(32, WIDTH, device=device)

    def backward() -> torch.Tensor:
        optimiser.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), torch.ones(32, 1, device=device))
        loss.backward()
        return loss.detach()

    losses = []
    own_seconds = []
    for _ in range(STEPS):
        begin("a DDP step")
        losses.append(backward().item())
        begin("an optimiser step")
        started = time.perf_counter()
        optimiser.step()
        with model.no_sync():
            backward().item()
        own_seconds.append(time.perf_counter() - started)
    weights = torch.cat([weight.detach().flatten() for weight in model.parameters()]).tolist()
    facts = {"has_learnt": losses[-1] < losses[0], "weights": digest(repr(weights).encode())}
    return facts, statistics.median(own_seconds)


def backend_name(device: torch.device) -> str:
    if device.type == "cpu":
        return "gloo"
    return "rccl" if torch.version.hip else "nccl"


def measure(request: Request) -> Measurements:
    request = dataclasses.replace(request, device=os.environ["TORCHUP_DEVICE"])
    device, identity = take_device(request.device or "cpu")
    backend = backend_name(device)
    begin("the rendezvous", {**identity, **environment(device), "device": device.type, "backend": backend})
    # torch knows AMD's RCCL by the name of NCCL.
    dist.init_process_group(backend.replace("rccl", "nccl"), timeout=TORCH_TIMEOUT)
    dist.all_reduce(torch.zeros(1, device=device))
    synchronize(device)
    begin("a matmul")
    facts = compute(request, device)
    sums, joining_seconds = all_reduce(device)
    begin("the start of DDP")
    training, step_seconds = train(device)
    # No rank may leave while another still needs its store or its connections.
    begin("the last barrier")
    dist.barrier()
    dist.destroy_process_group()
    return {**facts, **sums, **training, "own_seconds": joining_seconds + step_seconds}
