#!/usr/bin/env python3
"""Times torchup on a full torch venv, beside plain tools and a baseline script. Prints ratios from one run.

The baseline is a shell script that takes a venv's path and, on a finished venv, has nothing to do.
Without a GPU a stand-in nvidia-smi reports an H100, so that the real gh200 profile is what gets built.
It needs a network, 12 GB of disk, openssl, and about five minutes.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
Command = Sequence["str | Path"]

# The largest files one at a time and the rest in batches, which is the best that xargs can do.
HASH_ALL = r"""
find "$0" -type f -printf '%s\t%p\0' | sort -znr | cut -zf2 >"$1"
head -zn 100 "$1" | xargs -0 -n1 -P"$2" openssl dgst -sha256
tail -zn +101 "$1" | xargs -0 -n1000 -P"$2" openssl dgst -sha256
"""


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


def report(what: str, ours: float, theirs: float, at_most: float, unit: str = "s") -> bool:
    ratio = ours / theirs
    shown = f"{ratio:.2f}" if at_most >= 1 else f"1/{1 / ratio:.1f}"
    target = f"{at_most:g}" if at_most >= 1 else f"1/{1 / at_most:g}"
    verdict = "met" if ratio <= at_most else "MISSED"
    print(f"{what:<46}{ours:>9.3f} {unit:<3}{theirs:>9.3f} {unit:<3}{shown:>8}{target:>8}  {verdict}", flush=True)
    return ratio <= at_most


def multiply_files(site: Path, times: int) -> None:
    """Adds copies of every package, as hard links under other names, to grow the number of files."""
    for info in list(site.glob("*.dist-info")):
        name, version = info.name.removesuffix(".dist-info").rsplit("-", 1)
        rows = [row for row in (info / "RECORD").read_text().splitlines() if not row.startswith(("../", '"'))]
        for copy in range(1, times):
            folder = f"{name}_copy{copy}-{version}.dist-info"
            renamed = [
                row.replace(info.name, folder, 1) if row.startswith(info.name) else f"copy{copy}/{row}" for row in rows
            ]
            for old, new in zip(rows, renamed):
                source, target = site / old.rsplit(",", 2)[0], site / new.rsplit(",", 2)[0]
                target.parent.mkdir(parents=True, exist_ok=True)
                if source != info / "RECORD" and not target.exists():
                    os.link(source, target)
            (site / folder / "RECORD").write_text("\n".join(renamed) + "\n")


def benchmark(torchup: Path, baseline: Path, work: Path) -> bool:
    os.environ |= {"XDG_CACHE_HOME": str(work / "cache"), "UV_CACHE_DIR": str(work / "uv-cache")}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    tools = work / "bin"
    tools.mkdir()
    if shutil.which("nvidia-smi") is None:
        (tools / "nvidia-smi").write_text("#!/bin/sh\necho '580.65, 81559, 9.0, NVIDIA H100'\n")
        (tools / "nvidia-smi").chmod(0o755)
    os.environ["PATH"] = f"{tools}:{os.environ['PATH']}"

    def up(venv: str, *arguments: str) -> Command:
        return [torchup, "up", "--track", "gh200", "--no-verify", "--venv", work / venv, *arguments]

    cold = run(up("venv", "--skip", "grouped_gemm"))
    first = cold.seconds + run(up("venv")).seconds
    for uv in work.glob("cache/torchup/uv/*/uv"):
        (tools / "uv").symlink_to(uv)
    second = run(up("second"))
    shutil.rmtree(work / "second")
    venv = work / "venv"
    site = next(venv.glob("lib/*/site-packages"))

    print(f"{'':<46}{'torchup':>9}{'other':>13}{'ratio':>12}{'target':>8}")
    met = [report("second venv / first, with the extension", second.seconds, first, 1 / 10)]
    (script,) = medians([["bash", baseline, venv]], 3)
    idle, find = medians([up("venv"), ["find", venv, "-type", "f", "-printf", "%s\n"]], 21)
    met += [
        report("nothing to do / find", idle.seconds, find.seconds, 2),
        report("nothing to do / baseline", idle.seconds, script.seconds, 1 / 15),
        report("nothing to do, memory / 100 MB", idle.megabytes, 100, 1, "MB"),
    ]
    deep, openssl = medians(
        [up("venv", "--deep"), ["sh", "-ec", HASH_ALL, venv, work / "list", str(os.cpu_count())]], 5
    )
    met.append(report("--deep / openssl on all cores", deep.seconds, openssl.seconds, 1))
    (repair,) = medians([up("venv")], 5, (site / "yaml/loader.py").unlink)
    met.append(report("repair of pyyaml / new venv from a cold cache", repair.seconds, cold.seconds, 1 / 5))

    multiply_files(site, 10)
    (tenfold,) = medians([up("venv")], 11)
    met += [
        report("ten times the files, time", tenfold.seconds, idle.seconds, 10),
        report("ten times the files, memory", tenfold.megabytes, idle.megabytes, 10, "MB"),
    ]
    return all(met)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("baseline", type=Path, help="the shell script to compare with")
    parser.add_argument("--torchup", type=Path, default=ROOT / "target/release/torchup")
    arguments = parser.parse_args()
    for path in (arguments.baseline, arguments.torchup):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    with tempfile.TemporaryDirectory(prefix="torchup-benchmark-", dir=os.environ.get("TMPDIR", "/var/tmp")) as work:
        sys.exit(0 if benchmark(arguments.torchup.resolve(), arguments.baseline.resolve(), Path(work)) else 1)


if __name__ == "__main__":
    main()
