"""Timing and reporting for the benchmark scripts."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

Command = Sequence["str | Path"]


def header(ours: str, theirs: str) -> str:
    """Returns the line that goes above those of `report`."""
    return f"{'':<46}{ours:>9}{theirs:>13}{'ratio':>12}{'target':>8}"


HEADER = header("torchup", "other")


def run(command: Command, env: Mapping[str, str] | None = None) -> float:
    """Runs a command that must succeed, and returns its time in seconds."""
    started = time.perf_counter()
    finished = subprocess.run(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    seconds = time.perf_counter() - started
    if finished.returncode != 0:
        sys.exit(f"{command} failed:\n{finished.stderr.decode()}")
    return seconds


def seconds_to_first_line(command: Command, env: Mapping[str, str] | None = None) -> float:
    started = time.perf_counter()
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        assert child.stdout is not None
        child.stdout.readline()
        seconds = time.perf_counter() - started
        child.stdout.read()
    return seconds


def peak_megabytes(command: Command, env: Mapping[str, str] | None = None) -> float:
    """Measures through GNU time, because a direct child of Python starts with Python's own peak."""
    with tempfile.NamedTemporaryFile("r") as figure:
        run(["time", "--format=%M", f"--output={figure.name}", *command], env)
        return int(figure.read()) / 1024


def medians(commands: Sequence[Command], rounds: int, prepare: Callable[[], object] | None = None) -> list[float]:
    """Returns each command's median time. `prepare` is called before each run, and is not timed.

    The commands take turns, so that a busy moment falls on all of them. A first, extra round is the warm-up.
    """
    times_by_command: list[list[float]] = [[] for _ in commands]
    for _ in range(rounds + 1):
        for command, times in zip(commands, times_by_command):
            if prepare is not None:
                prepare()
            times.append(run(command))
    return [statistics.median(times[1:]) for times in times_by_command]


def format_ratio(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio > 0.4 else f"1/{1 / ratio:.1f}"


def report(what: str, ours: float, theirs: float, at_most: float | None = None, unit: str = "s") -> bool:
    """Prints two figures and their ratio, and says whether the ratio meets its target, if it has one."""
    ratio = ours / theirs
    line = f"{what:<46}{ours:>9.3f} {unit:<3}{theirs:>9.3f} {unit:<3}{format_ratio(ratio):>8}"
    is_met = True
    if at_most is not None:
        is_met = ratio <= at_most
        line += f"{format_ratio(at_most):>8}  {'met' if is_met else 'MISSED'}"
    print(line, flush=True)
    return is_met
