"""Whether compiling all modules in parallel brings the first PASS nearer."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from .timing import HEADER, report, run

ROUNDS = 2


def benchmark(torchup: Path, arguments: list[str], venv: Path) -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    up = [str(torchup), "up", "--venv", str(venv), *arguments]
    # This run fills the caches, so that no download or build is timed.
    run([*up, "--no-verify"])
    seconds: dict[str, list[float]] = {"1": [], "0": []}
    for _ in range(ROUNDS):
        for compiles, times in seconds.items():
            shutil.rmtree(venv)
            times.append(run(["env", f"UV_COMPILE_BYTECODE={compiles}", *up]))
    shutil.rmtree(venv)
    print(f"{os.cpu_count()} cores: {seconds}\n{HEADER}")
    report("to the verdict, with bytecode first / without", min(seconds["1"]), min(seconds["0"]))
