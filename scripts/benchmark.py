#!/usr/bin/env python3
"""Measures torchup beside a baseline script, plain uv and other tools, for the tables of docs/figures.md.

BASELINE is a shell script that builds the gh200 track's packages in the venv that it is given, and leaves out the
extension under GROUPED_GEMM=0. Without a GPU, a stand-in nvidia-smi reports an H100.
It needs Python 3.11, a network, 15 GB of disk, openssl, ripgrep and GNU time, and half an hour.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from pathlib import Path

from benchmarks import bytecode, cold, damage, diagnose, up, verify
from benchmarks.workbench import Workbench

PARTS = {"cold": cold.benchmark, "damage": damage.benchmark, "diagnose": diagnose.benchmark, "up": up.benchmark}


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"there is no {text}")
    return Path(text).absolute()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("baseline", type=existing, metavar="BASELINE")
    parser.add_argument("--torchup", type=existing, default=str(Path(__file__).parents[1] / "target/release/torchup"))
    parser.add_argument("--only", nargs="*", choices=PARTS, default=list(PARTS), help="these parts, or none")
    parser.add_argument(
        "--verify",
        nargs=3,
        type=existing,
        metavar=("VENV", "CHECK_SCRIPT", "TRAIN_SCRIPT"),
        help='on a GPU, time the checks of VENV too. The first script prints "N TFLOPS"; the second takes 50 steps',
    )
    parser.add_argument(
        "--bytecode",
        nargs=argparse.REMAINDER,
        help="time `torchup up` with all further arguments too, with and without compiling the modules first",
    )
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="torchup-benchmark-", dir=os.environ.get("TMPDIR", "/var/tmp")) as work:
        met = []
        if arguments.verify:
            venv, *scripts = arguments.verify
            met.append(verify.benchmark(arguments.torchup, venv, scripts, Path(work) / "compiled"))
        if arguments.bytecode is not None:
            bytecode.benchmark(arguments.torchup, arguments.bytecode, Path(work) / "first")
        if arguments.only:
            bench = Workbench(arguments.torchup, arguments.baseline, Path(work))
            met += [PARTS[name](bench) for name in arguments.only]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
