"""A new venv from empty caches, and whether compiling bytecode first brings the checks' end nearer."""

from __future__ import annotations

import shutil

from .timing import HEADER, report, run
from .workbench import Workbench

ROUNDS = 2


def benchmark(bench: Workbench) -> bool:
    commands = bench.without_extension(bench.venv)
    seconds: dict[str, list[float]] = {tool: [] for tool in commands}
    for _ in range(ROUNDS):
        for tool, command in commands.items():
            bench.empty_caches()
            seconds[tool].append(run(command).seconds)
    print(f"{seconds}\n{HEADER}")
    # The best, since a network only ever adds.
    ours, baseline, plain = (min(times) for times in seconds.values())
    is_met = report("cold / baseline", ours, baseline, 1)
    report("cold / plain uv", ours, plain)

    profile = bench.folder / "checks.toml"
    cpu = '[torch]\ndevice = "cpu"\n[verify]\nrequire = []'
    profile.write_text('extends = "gh200"\n' + ("" if bench.has_gpu else cpu))
    to_pass = []
    for compiles in "10":
        shutil.rmtree(bench.venv)
        up = [bench.torchup, "up", "--profile", profile, "--venv", bench.venv, "--skip", "grouped_gemm"]
        to_pass.append(run(["env", f"UV_COMPILE_BYTECODE={compiles}", *map(str, up)]).seconds)
    report("to the verdict, with bytecode first / without", to_pass[0], to_pass[1])
    return is_met
