"""torch.compile makes a kernel, whose output and gradient agree with eager float64."""

import importlib
import os
import platform
import sys
import sysconfig
import time
from typing import Any

import torch
import torch.nn.functional as F

from . import Measurements, NotApplicableError, Request
from .common import compare, exact, torch_is_before

# Each of these Pythons is followed by the first release of torch that compiles on it.
FIRST_RELEASE = {(3, 11): (2, 1), (3, 12): (2, 4), (3, 13): (2, 6)}
# An old torch's compiler imports these, although that torch does not depend on them.
UNDECLARED = {"numpy": "numpy", "setuptools": "setuptools", "pkg_resources": "the pkg_resources of setuptools 69"}


def require_supported_python() -> None:
    for python, first in FIRST_RELEASE.items():
        if sys.version_info >= python and torch_is_before(*first):
            raise NotApplicableError(f"torch {torch.__version__} cannot compile on Python {platform.python_version()}")
    if sysconfig.get_config_var("Py_GIL_DISABLED") and torch_is_before(2, 8):
        raise NotApplicableError(f"torch {torch.__version__} cannot compile on a free-threaded Python")


def import_part(module: str) -> Any:
    """Imports a part of the compiler. An intact installation of an old torch may lack what that part needs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        if error.name not in UNDECLARED or not torch_is_before(2, 8):
            raise
        raise NotApplicableError(f"torch {torch.__version__} needs {UNDECLARED[error.name]} to compile") from error


def import_compiler() -> None:
    # On a Python that it does not support, even importing the compiler can fail.
    require_supported_python()
    if torch_is_before(2, 1):
        # This release ignores the variable, and would fork workers that outlive the probe.
        config = import_part("torch._inductor.config")
        config.compile_threads = int(os.environ.get("TORCHINDUCTOR_COMPILE_THREADS", config.compile_threads))
    import_part("torch._inductor.compile_fx")


# The compiler takes seconds to import. Importing it here spends them while the timed probes have the GPU.
import_compiler()


def fusable(x: torch.Tensor) -> torch.Tensor:
    return F.gelu(x) * 2 + x.sin()


def measure(request: Request) -> Measurements:
    from torch._inductor import config, metrics

    if request.device == "mps":
        raise NotApplicableError("torch.compile for Apple's GPU is a prototype")
    if request.on_cuda and torch.cuda.get_device_capability() < (7, 0):
        raise NotApplicableError("Triton needs sm_70 or later")
    if torch_is_before(2, 8):
        # torch would import these while it compiles, and wrap their errors in one of its own.
        import_part("torch.utils.cpp_extension")
        if not request.on_gpu:
            import_part("torch._inductor.codegen.cpp")
    if hasattr(config, "cpp_cache_precompile_headers"):
        # Precompiled headers would go to a cache that outlives this probe, and take longer than its two kernels.
        config.cpp_cache_precompile_headers = False
    size = request.scaled(4096 if request.on_gpu else 256)
    x = torch.randn(size, size, device=request.device, requires_grad=True)
    upstream = torch.randn_like(x)
    started = time.perf_counter()
    output = torch.compile(fusable, dynamic=False)(x)
    output.backward(upstream)
    seconds = time.perf_counter() - started

    exact_x = exact(x)
    reference = fusable(exact_x)
    reference.backward(upstream.double())
    return {
        "dtype": "fp32",
        "kernels": metrics.generated_kernel_count,
        "compile_seconds": seconds,
        "comparisons": [compare("output", output, reference), compare("gradient", x.grad, exact_x.grad)],
    }
