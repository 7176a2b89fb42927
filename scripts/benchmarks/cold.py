"""A new venv from empty caches."""

from __future__ import annotations

import statistics

from .timing import HEADER, report, run
from .workbench import Workbench

ROUNDS = 5


def benchmark(bench: Workbench) -> bool:
    commands = bench.without_extension(bench.venv)
    seconds: dict[str, list[float]] = {tool: [] for tool in commands}
    for _ in range(ROUNDS):
        for tool, command in commands.items():
            bench.empty_caches()
            seconds[tool].append(run(command))
    print(f"{seconds}\n{HEADER}")
    ours, baseline, plain = (statistics.median(times) for times in seconds.values())
    is_met = report("cold / baseline", ours, baseline, 1)
    report("cold / plain uv", ours, plain)
    return is_met
