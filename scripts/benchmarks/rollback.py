"""Rolling back an upgrade of torch, beside plain uv installing the old torch from a warm cache."""

from __future__ import annotations

import shutil
import statistics

from .timing import HEADER, Command, report, run
from .workbench import Workbench

OLD_TORCH = "2.12.0"
NEW_TORCH = "2.13.0"
ROUNDS = 5


def benchmark(bench: Workbench) -> bool:
    ours = bench.folder / "ours"
    theirs = bench.folder / "theirs"
    profile = bench.folder / "rollback.toml"
    profile.write_text(f'python = "3.12"\npackages = ["numpy"]\n[torch]\nversion = "{OLD_TORCH}"\n')

    def torchup(*arguments: str) -> Command:
        return [bench.torchup, *arguments, "--no-verify", "--venv", ours]

    def uv(version: str) -> Command:
        return ["uv", "pip", "install", "--python", theirs / "bin/python", "numpy", f"torch=={version}"]

    run(torchup("up", "--profile", str(profile)))
    run(["uv", "venv", "--python", "3.12", theirs])
    run(uv(OLD_TORCH))
    our_times = []
    their_times = []
    # The first round fills the cache, and does not count.
    for _ in range(ROUNDS + 1):
        run(torchup("add", f"torch=={NEW_TORCH}"))
        our_times.append(run(torchup("rollback", "--offline")))
        run(uv(NEW_TORCH))
        their_times.append(run(uv(OLD_TORCH)))
    run([ours / "bin/python", "-c", f"import torch; assert torch.__version__.startswith('{OLD_TORCH}')"])
    shutil.rmtree(ours)
    shutil.rmtree(theirs)

    print(HEADER)
    return report(
        "rollback of torch / plain uv", statistics.median(our_times[1:]), statistics.median(their_times[1:]), 2
    )
