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
import sys
import tempfile
from pathlib import Path

from benchmarking import HEADER, TORCHUP, Command, medians, report, run

# The largest files one at a time and the rest in batches, which is the best that xargs can do.
HASH_ALL = r"""
find "$0" -type f -printf '%s\t%p\0' | sort -znr | cut -zf2 >"$1"
head -zn 100 "$1" | xargs -0 -n1 -P"$2" openssl dgst -sha256
tail -zn +101 "$1" | xargs -0 -n1000 -P"$2" openssl dgst -sha256
"""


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
        (tools / "nvidia-smi").write_text("#!/bin/sh\necho '580.65, 81559, 9.0, 0, Disabled, NVIDIA H100'\n")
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

    print(HEADER)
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
    parser.add_argument("--torchup", type=Path, default=TORCHUP)
    arguments = parser.parse_args()
    for path in (arguments.baseline, arguments.torchup):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    with tempfile.TemporaryDirectory(prefix="torchup-benchmark-", dir=os.environ.get("TMPDIR", "/var/tmp")) as work:
        sys.exit(0 if benchmark(arguments.torchup.resolve(), arguments.baseline.resolve(), Path(work)) else 1)


if __name__ == "__main__":
    main()
