"""One module for each check, with a function `measure(request)`. This file must not import torch."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

Measurements = dict[str, Any]


class NotApplicableError(Exception):
    """This device or this torch has no such feature. Never raised for something that is broken."""


@dataclass(frozen=True)
class Request:
    # "cuda" or "cpu"; None for a probe that needs no torch.
    device: str | None
    # The distributions to import.
    libraries: list[str]
    # Whether this probe times the device, and so must have it to itself.
    alone: bool
    lock_file: str

    @property
    def on_gpu(self) -> bool:
        return self.device == "cuda"
