"""A second venv, a run with nothing to do, the deep audit and a repair, beside plain tools and the baseline."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from .timing import HEADER, Command, medians, peak_megabytes, report, run
from .workbench import Workbench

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


def benchmark(bench: Workbench) -> bool:
    up, baseline, venv, work = bench.up, bench.baseline, bench.venv, bench.folder
    bench.empty_caches()
    cold = run(up(venv, "--skip", "grouped_gemm"))
    first = cold + run(up(venv))
    second = run(up(work / "second"))
    shutil.rmtree(work / "second")
    again = {}
    for tool, command in bench.without_extension(work / "second").items():
        again[tool] = run(command)
        shutil.rmtree(work / "second")
    site = next(venv.glob("lib/*/site-packages"))

    print(HEADER)
    met = [report("second venv / first, with the extension", second, first, 1 / 10)]
    for tool in ("baseline", "plain uv"):
        report(f"second venv / {tool}, without the extension", again["torchup"], again[tool])
    script, uv = medians([["bash", baseline, venv], bench.plain_uv(venv)], 3)
    idle, find = medians([up(venv), ["find", venv, "-type", "f", "-printf", "%s\n"]], 21)
    memory = peak_megabytes(up(venv))
    met += [
        report("nothing to do / find", idle, find, 2),
        report("nothing to do / baseline", idle, script, 1 / 15),
        report("nothing to do / plain uv", idle, uv),
        report("nothing to do, memory / 100 MB", memory, 100, 1, "MB"),
    ]
    deep, openssl = medians([up(venv, "--deep"), ["sh", "-ec", HASH_ALL, venv, work / "list", str(os.cpu_count())]], 5)
    met.append(report("--deep / openssl on all cores", deep, openssl, 1))
    reinstall: Command = ["uv", "pip", "install", "--python", venv / "bin/python", "--reinstall", "pyyaml"]
    repair, by_hand = medians([up(venv), reinstall], 5, (site / "yaml/loader.py").unlink)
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
