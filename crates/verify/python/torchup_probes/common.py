"""What the torch probes share."""

import fcntl
import os

import torch

from . import Measurements, NotApplicableError, Request


def claim_device(request: Request) -> None:
    """Waits for this probe's turn, and fails if the device is not there. Nothing falls back to the CPU."""
    # Held until the process ends.
    lock = os.open(request.lock_file, os.O_RDWR)
    fcntl.flock(lock, fcntl.LOCK_EX if request.alone else fcntl.LOCK_SH)
    if request.on_gpu:
        if not torch.backends.cuda.is_built():
            raise RuntimeError(f"torch {torch.__version__} is a CPU-only build")
        # Unlike is_available(), this says why.
        torch.cuda.init()
    torch.manual_seed(0)


def has_native_bf16(request: Request) -> bool:
    return request.on_gpu and bool(torch.cuda.is_bf16_supported(including_emulation=False))


def require_native_bf16(request: Request) -> None:
    if not has_native_bf16(request):
        raise NotApplicableError("needs a GPU with native bf16 (sm_80 or later)")


def fastest_dtype(request: Request) -> torch.dtype:
    if has_native_bf16(request):
        return torch.bfloat16
    has_tensor_cores = request.on_gpu and torch.cuda.get_device_capability() >= (7, 0)
    return torch.float16 if has_tensor_cores else torch.float32


def dtype_name(dtype: torch.dtype) -> str:
    return {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}[dtype]


def synchronize(request: Request) -> None:
    if request.on_gpu:
        torch.cuda.synchronize()


def exact(tensor: torch.Tensor) -> torch.Tensor:
    """The same values in float64, as a new leaf for a reference computation."""
    return tensor.detach().double().requires_grad_()


def compare(name: str, result: "torch.Tensor | None", reference: "torch.Tensor | None") -> Measurements:
    """Two relative errors: `rms` catches what is a little wrong everywhere, and `max` what is very wrong once."""
    if result is None or reference is None or result.shape != reference.shape:
        return {"name": name, "rms": None, "max": None}
    reference = reference.detach().double()
    difference = result.detach().to(reference.device).double() - reference
    return {
        "name": name,
        "rms": (difference.norm() / reference.norm()).item(),
        "max": (difference.abs().max() / reference.abs().max()).item(),
    }
