#!/usr/bin/env python3
"""Times `torchup verify` on a GPU beside two baseline scripts. Prints ratios from one run.

CHECK_SCRIPT checks the kernels and prints "N TFLOPS"; TRAIN_SCRIPT takes 50 training steps.
Both run in the same venv as torchup, and all start with empty compile caches.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarking import HEADER, TORCHUP, Command, medians, report

ROUNDS = 3


def output_of(command: Command) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def seconds_to_first_line(command: Command) -> float:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        assert child.stdout is not None
        child.stdout.readline()
        seconds = time.perf_counter() - started
        child.stdout.read()
    return seconds


def benchmark(torchup: Path, venv: Path, scripts: list[Path], caches: Path) -> bool:
    os.environ |= {"TORCHINDUCTOR_CACHE_DIR": str(caches / "inductor"), "TRITON_CACHE_DIR": str(caches / "triton")}
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    verify: Command = [torchup, "verify", "--venv", venv]
    check_script, train_script = ([venv / "bin/python", script] for script in scripts)

    slowest = max(json.loads(output_of([*verify, "--json"]))["checks"], key=lambda check: check["seconds"])["id"]
    commands = [verify, check_script, train_script, [*verify, "--only", "native"], [*verify, "--only", slowest]]
    everything, checking, training, native, alone = medians(commands, ROUNDS, lambda: shutil.rmtree(caches, True))

    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours += [
            c["metrics"]["tflops"] for c in json.loads(output_of([*verify, "--json"]))["checks"] if c["id"] == "matmul"
        ]
        theirs += [float(figure) for figure in re.findall(r"([\d.]+) TFLOPS", output_of(check_script))]
    low, high = sorted([statistics.median(ours), statistics.median(theirs)])

    print(f"TFLOPS: torchup {ours}, baseline {theirs}\n{HEADER}")
    return all(
        [
            report("all checks / the two scripts", everything.seconds, checking.seconds + training.seconds, 0.7),
            report(f"all checks / {slowest} alone", everything.seconds, alone.seconds, 1.2),
            report("--only native / the training script", native.seconds, training.seconds, 1 / 4),
            report("TFLOPS, the higher / the lower", high, low, 1.03, ""),
            report("first line / 100 ms", seconds_to_first_line([*verify, "--only", "native"]), 0.1, 1),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("venv", "check_script", "train_script"):
        parser.add_argument(name, type=lambda path: Path(path).absolute(), metavar=name.upper())
    parser.add_argument("--torchup", type=Path, default=TORCHUP)
    arguments = parser.parse_args()
    scripts = [arguments.check_script, arguments.train_script]
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if benchmark(arguments.torchup.absolute(), arguments.venv, scripts, Path(folder) / "caches") else 1)


if __name__ == "__main__":
    main()
