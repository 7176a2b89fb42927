"""Timing and reporting for the benchmark scripts."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

Command = Sequence["str | Path"]
HEADER = f"{'':<46}{'torchup':>9}{'other':>13}{'ratio':>12}{'target':>8}"


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run(command: Command) -> Cost:
    with tempfile.TemporaryFile() as errors:
        started = time.perf_counter()
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, child.returncode, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        if child.returncode != 0:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read().decode()}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def medians(commands: Sequence[Command], rounds: int, prepare: Callable[[], object] = lambda: None) -> list[Cost]:
    """The commands take turns, so that a busy moment falls on all of them. The first round is a warm-up."""
    costs: list[list[Cost]] = [[] for _ in commands]
    for _ in range(rounds + 1):
        for command, own in zip(commands, costs):
            prepare()
            own.append(run(command))
    return [Cost(*(statistics.median(values) for values in zip(*own[1:]))) for own in costs]


def report(what: str, ours: float, theirs: float, at_most: float | None = None, unit: str = "s") -> bool:
    def shown(ratio: float) -> str:
        return f"{ratio:.2f}" if ratio > 0.4 else f"1/{1 / ratio:.1f}"

    is_met = at_most is None or ours / theirs <= at_most
    target = "" if at_most is None else f"{shown(at_most):>8}  {'met' if is_met else 'MISSED'}"
    print(f"{what:<46}{ours:>9.3f} {unit:<3}{theirs:>9.3f} {unit:<3}{shown(ours / theirs):>8}{target}", flush=True)
    return is_met
