"""One module for each check, with a function `measure(request)`. This file must not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

Measurements = dict[str, Any]


class NotApplicableError(Exception):
    """This device or this torch has no such feature. Never raised for something that is broken."""


@dataclass(frozen=True)
class Request:
    # As torch names it: "cuda" (AMD's too), "mps" or "cpu". None for a probe that needs no torch.
    device: str | None
    # The distributions to import.
    libraries: list[str]
    # The folders of the environment whose torch the venv inherits.
    inherited: list[str]
    # Locked until the timed probes are done; None for a probe that need not wait for them.
    gate_file: str | None
    # The probes take turns by this one until then.
    timing_file: str
    host_memory_bytes: int | None
    # What the user has set, by the names of `Options` in options.rs.
    options: dict[str, Any]
    # How often the probe has run out of memory.
    halvings: int = 0

    @property
    def on_gpu(self) -> bool:
        return self.device in ("cuda", "mps")

    @property
    def on_cuda(self) -> bool:
        return self.device == "cuda"

    def scaled(self, size: int) -> int:
        return size >> self.halvings
