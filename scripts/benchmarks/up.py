"""A second venv, a run with nothing to do, the deep audit and a repair, beside plain tools and the baseline."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from .timing import HEADER, Command, medians, peak_megabytes, report, run
from .workbench import Workbench, site_packages

# This hashes the largest files one at a time and the rest in batches, which is the best that xargs can do.
HASH_ALL = r"""
find "$0/lib" "$0/bin" -type f -printf '%s\t%p\0' | sort -znr | cut -zf2 >"$1"
head -zn 100 "$1" | xargs -0 -n1 -P"$2" openssl dgst -sha256
tail -zn +101 "$1" | xargs -0 -n1000 -P"$2" openssl dgst -sha256
"""


def copy_package(dist_info: Path, copy: int) -> None:
    """Installs a package again under another name, as hard links in the folder copyN."""
    site = dist_info.parent
    name, version = dist_info.name.removesuffix(".dist-info").rsplit("-", 1)
    new_dist_info = f"{name}_copy{copy}-{version}.dist-info"
    new_rows = []
    for row in (dist_info / "RECORD").read_text().splitlines():
        # Scripts lie outside site-packages, and a quoted path would need a CSV parser.
        if row.startswith(("../", '"')):
            continue
        is_metadata = row.startswith(dist_info.name)
        new_row = row.replace(dist_info.name, new_dist_info, 1) if is_metadata else f"copy{copy}/{row}"
        new_rows.append(new_row)
        source = site / row.rsplit(",", 2)[0]
        target = site / new_row.rsplit(",", 2)[0]
        target.parent.mkdir(parents=True, exist_ok=True)
        if source != dist_info / "RECORD" and not target.exists():
            os.link(source, target)
    (site / new_dist_info / "RECORD").write_text("\n".join(new_rows) + "\n")


def multiply_files(site: Path, times: int) -> None:
    """Adds copies of every package, so that the venv has `times` as many files."""
    for dist_info in list(site.glob("*.dist-info")):
        for copy in range(1, times):
            copy_package(dist_info, copy)


def benchmark(bench: Workbench) -> bool:
    up = bench.up
    venv = bench.venv
    work = bench.folder
    bench.empty_caches()
    cold = run(up(venv, "--skip", "grouped_gemm"))
    first = cold + run(up(venv))
    second = run(up(work / "second"))
    shutil.rmtree(work / "second")
    commands = bench.without_extension(work / "second")
    times = medians(list(commands.values()), 21, prepare=lambda: shutil.rmtree(work / "second", ignore_errors=True))
    again = dict(zip(commands, times))
    shutil.rmtree(work / "second")
    site = site_packages(venv)

    print(HEADER)
    met = [report("second venv / first, with the extension", second, first, 1 / 10)]
    report("second venv / baseline, without the extension", again["torchup"], again["baseline"])
    met.append(report("second venv / plain uv, without the extension", again["torchup"], again["plain uv"], 1.5))
    script, uv = medians([["bash", bench.baseline, venv], bench.plain_uv(venv)], 3)
    # The other tools read only what the audit reads, and not the generations' stored packages.
    idle, find = medians([up(venv), ["find", venv / "lib", venv / "bin", "-type", "f", "-printf", "%s\n"]], 21)
    memory = peak_megabytes(up(venv))
    met += [
        report("nothing to do / find", idle, find, 1.2),
        report("nothing to do / baseline", idle, script, 1 / 15),
        report("nothing to do / plain uv", idle, uv),
        report("nothing to do, memory / 100 MB", memory, 100, 1, "MB"),
    ]
    deep, openssl = medians([up(venv, "--deep"), ["sh", "-ec", HASH_ALL, venv, work / "list", str(os.cpu_count())]], 5)
    met.append(report("--deep / openssl on all cores", deep, openssl, 1))
    reinstall: Command = ["uv", "pip", "install", "--python", venv / "bin/python", "--reinstall", "pyyaml"]
    repair, by_hand = medians([up(venv), reinstall], 5, prepare=(site / "yaml/loader.py").unlink)
    report("repair of pyyaml / uv, told what to reinstall", repair, by_hand)
    met.append(report("repair of pyyaml / new venv from a cold cache", repair, cold, 1 / 5))

    multiply_files(site, 10)
    (tenfold,) = medians([up(venv)], 11)
    met += [
        report("ten times the files, time", tenfold, idle, 10),
        report("ten times the files, memory", peak_megabytes(up(venv)), memory, 10, "MB"),
    ]
    shutil.rmtree(venv)
    return all(met)
