"""Stands in for pip in a venv that has none, so that `python -m pip` acts on that venv.

It runs the pip that comes with Python, straight from its wheel. Where Python comes without one, it runs `uv pip`.
"""

from __future__ import annotations

import os
import runpy
import shutil
import sys
import sysconfig
from pathlib import Path

# These are the commands of `uv pip` that act on an environment.
UV_COMMANDS = {"install", "uninstall", "list", "freeze", "show", "check"}
# uv asks no questions, and refuses the flags that would answer them.
UNNEEDED_FLAGS = {"-y", "--yes", "--no-input", "--disable-pip-version-check"}


def bundled_wheel() -> Path | None:
    # Debian and Fedora keep the wheel in a folder of their own.
    folders = [sysconfig.get_config_var("WHEEL_PKG_DIR"), Path(os.__file__).parent / "ensurepip" / "_bundled"]
    for folder in folders:
        if folder:
            wheels = sorted(Path(folder).glob("pip-*.whl"))
            if wheels:
                return wheels[-1]
    return None


def run_uv(arguments: list[str]) -> None:
    uv = shutil.which("uv", path=os.path.dirname(sys.executable)) or shutil.which("uv")
    if uv is None:
        sys.exit("This Python comes without pip, and there is no uv. `torchup add pip` installs pip.")
    arguments = [argument for argument in arguments if argument not in UNNEEDED_FLAGS]
    if not UV_COMMANDS.intersection(arguments):
        sys.exit("This Python comes without pip, so `uv pip` stands in for it. `torchup add pip` installs pip.")
    os.execve(uv, [uv, "pip", *arguments], {**os.environ, "UV_PYTHON": sys.executable})


def main() -> None:
    wheel = bundled_wheel()
    if wheel is None:
        run_uv(sys.argv[1:])
    else:
        sys.path.insert(0, str(wheel))
        runpy.run_module("pip", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
