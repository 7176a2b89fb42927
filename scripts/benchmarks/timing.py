"""Timing and reporting for the benchmark scripts."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

Command = Sequence["str | Path"]
HEADER = f"{'':<46}{'torchup':>9}{'other':>13}{'ratio':>12}{'target':>8}"


def run(command: Command) -> float:
    """Gives its time in seconds."""
    started = time.perf_counter()
    finished = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    seconds = time.perf_counter() - started
    if finished.returncode != 0:
        sys.exit(f"{command} failed:\n{finished.stderr.decode()}")
    return seconds


def peak_megabytes(command: Command) -> float:
    """Through GNU time, since a child of Python starts with Python's own peak."""
    with tempfile.NamedTemporaryFile("r") as figure:
        run(["time", "--format=%M", f"--output={figure.name}", *command])
        return int(figure.read()) / 1024


def medians(commands: Sequence[Command], rounds: int, prepare: Callable[[], object] = lambda: None) -> list[float]:
    """The commands take turns, so that a busy moment falls on all of them. The first round is a warm-up."""
    seconds: list[list[float]] = [[] for _ in commands]
    for _ in range(rounds + 1):
        for command, own in zip(commands, seconds):
            prepare()
            own.append(run(command))
    return [statistics.median(own[1:]) for own in seconds]


def report(what: str, ours: float, theirs: float, at_most: float | None = None, unit: str = "s") -> bool:
    def shown(ratio: float) -> str:
        return f"{ratio:.2f}" if ratio > 0.4 else f"1/{1 / ratio:.1f}"

    is_met = at_most is None or ours / theirs <= at_most
    target = "" if at_most is None else f"{shown(at_most):>8}  {'met' if is_met else 'MISSED'}"
    print(f"{what:<46}{ours:>9.3f} {unit:<3}{theirs:>9.3f} {unit:<3}{shown(ours / theirs):>8}{target}", flush=True)
    return is_met
