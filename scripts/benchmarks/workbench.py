"""A scratch folder with caches of its own, in which each tool builds the gh200 track's packages."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from .timing import Command, run

PACKAGES = "torch==2.13.0 numpy tokenizers pyarrow transformers==5.17.0 pyyaml"
PLAIN_UV = f'[ -d "$0" ] || uv venv -q --python 3.12 "$0"; uv pip install -q --python "$0/bin/python" {PACKAGES}'


def site_packages(venv: Path) -> Path:
    return next(venv.glob("lib/*/site-packages"))


def stand_in_for_gpu(tools: Path) -> None:
    """Puts an nvidia-smi that reports an H100 into the folder `tools`, unless the machine has a real one."""
    if shutil.which("nvidia-smi") is None:
        script = tools / "nvidia-smi"
        script.write_text("#!/bin/sh\necho '580.65, 81559, 9.0, 0, Disabled, NVIDIA H100'\n")
        script.chmod(0o755)


class Workbench:
    def __init__(self, torchup: Path, baseline: Path, folder: Path) -> None:
        self.torchup = torchup
        self.baseline = baseline
        self.folder = folder
        self.venv = folder / "venv"
        os.environ |= {"XDG_CACHE_HOME": str(folder / "cache"), "UV_CACHE_DIR": str(folder / "cache/uv")}
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        tools = folder / "bin"
        tools.mkdir()
        stand_in_for_gpu(tools)
        # All tools get the same uv and the same Python.
        (folder / "tools.toml").write_text('python = "3.12"\npackages = ["uv"]')
        run([torchup, "up", "--no-verify", "--profile", folder / "tools.toml", "--venv", folder / "tools"])
        (tools / "uv").symlink_to(folder / "tools/bin/uv")
        (tools / "python3.12").symlink_to((folder / "tools/bin/python").resolve())
        os.environ["PATH"] = f"{tools}:{os.environ['PATH']}"

    def up(self, venv: Path, *arguments: str) -> Command:
        return [self.torchup, "up", "--track", "gh200", "--no-verify", "--venv", venv, *arguments]

    def plain_uv(self, venv: Path) -> Command:
        return ["sh", "-ec", PLAIN_UV, venv]

    def without_extension(self, venv: Path) -> dict[str, Command]:
        """Returns each tool's command that builds `venv` without grouped_gemm."""
        return {
            "torchup": self.up(venv, "--skip", "grouped_gemm"),
            "baseline": ["env", "GROUPED_GEMM=0", "bash", self.baseline, venv],
            "plain uv": self.plain_uv(venv),
        }

    def empty_caches(self) -> None:
        for folder in (self.venv, self.folder / "cache"):
            shutil.rmtree(folder, ignore_errors=True)
        # Without this, the next command would pay for writing out the last one's files.
        os.sync()
