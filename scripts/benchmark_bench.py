#!/usr/bin/env python3
"""Holds two records of `torchup bench` against each other, and against a plain hand-tuned loop of the same models.

Run it on the same GPU, with the venv's own Python. Prints ratios.
"""

from __future__ import annotations

import argparse
import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from benchmarks.timing import HEADER, report

STEPS = 12


def plain_loop(model_name: str, precision: str, batch_size: int) -> float:
    """Returns the throughput with channels-last, a fused optimiser, TF32, and one wait for the GPU at each end."""
    workload = importlib.import_module("torchup_bench.models").build(model_name, torch.device("cuda"), False)
    inputs = workload.batch(batch_size)
    optimiser = workload.optimiser()
    scaler = torch.amp.GradScaler(init_scale=256, enabled=precision == "fp16")
    dtype = torch.float16 if precision == "fp16" else torch.bfloat16
    # The steps below zero are the warm-up.
    for step in range(-3, STEPS):
        if step == 0:
            torch.cuda.synchronize()
            started = time.perf_counter()
        with torch.autocast("cuda", dtype, enabled=precision != "fp32"):
            loss = workload.model(**inputs).loss
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad(set_to_none=True)
    torch.cuda.synchronize()
    return float(STEPS * batch_size * workload.items_per_sample / (time.perf_counter() - started))


def results_in(record: Path) -> dict[tuple[str, str], Any]:
    return {(row["model"], row["precision"]): row for row in json.loads(record.read_text())["results"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("records", type=Path, nargs=2)
    parser.add_argument("--precision", default="bf16", help="the precision of the plain loop")
    arguments = parser.parse_args()
    sys.path.append(str(Path(__file__).resolve().parent.parent / "crates/bench/python"))
    torch.set_float32_matmul_precision("high")
    torch.backends.cudnn.benchmark = True
    first, second = map(results_in, arguments.records)
    print(HEADER)
    met = []
    for key in [key for key in first if key in second]:
        low, high = sorted(results[key]["throughput"] for results in (first, second))
        met.append(report(f"{' '.join(key)}, the faster / the slower", high, low, 1.03, ""))
    for (model, precision), row in first.items():
        if precision == arguments.precision:
            plain = plain_loop(model, precision, row["batch_size"])
            met.append(report(f"{model} {precision}, plain loop / torchup", plain, row["throughput"], 1 / 0.97, ""))
            torch.cuda.empty_cache()
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
