"""`up PROJECT` from a warm cache beside `uv sync`, and with nothing to do beside `find`."""

from __future__ import annotations

import shutil

from .timing import HEADER, Command, medians, report, run
from .workbench import Workbench

PYPROJECT = """
[project]
name = "example"
version = "1.0"
requires-python = "==3.12.*"
dependencies = ["torch>=2.9,<2.14", "numpy", "tokenizers", "pyarrow", "transformers", "pyyaml"]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""


def benchmark(bench: Workbench) -> bool:
    project = bench.folder / "example"
    (project / "example").mkdir(parents=True)
    (project / "example/__init__.py").touch()
    (project / "pyproject.toml").write_text(PYPROJECT)
    venv = project / ".venv"
    lock = project / "uv.lock"
    up: Command = [bench.torchup, "up", project, "--no-verify"]
    sync: Command = ["uv", "sync", "--project", project]

    def remove_venv() -> None:
        shutil.rmtree(venv, ignore_errors=True)

    def remove_venv_and_lock() -> None:
        remove_venv()
        lock.unlink(missing_ok=True)

    print(HEADER)
    ours, theirs = medians([up, sync], 11, prepare=remove_venv_and_lock)
    met = [report("a project's first up / uv sync, no uv.lock", ours, theirs, 1.5)]
    ours, theirs = medians([up, sync], 11, prepare=remove_venv)
    met.append(report("a project's first up / uv sync, with uv.lock", ours, theirs, 1.5))

    remove_venv()
    run(up)
    idle, find = medians([up, ["find", venv / "lib", venv / "bin", "-type", "f", "-printf", "%s\n"]], 21)
    met.append(report("an unchanged project / find", idle, find, 1.5))
    shutil.rmtree(project)
    return all(met)
