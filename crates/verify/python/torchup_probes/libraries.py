"""Imports each of the profile's libraries, and says where it came from."""

import importlib
import sys
import traceback
from importlib import metadata
from pathlib import Path

from . import Measurements, Request

# Folders that careless wheels ship at the top level.
NOT_THE_LIBRARY = {"test", "tests", "docs", "examples", "benchmarks", "scripts", "setup"}


def modules_of(name: str, distribution: metadata.Distribution) -> list[str]:
    """The module named like the distribution; else its public top-level modules. Data-only packages have none."""
    rows = [line.split(",")[0].split("/") for line in (distribution.read_text("RECORD") or "").splitlines()]
    packages = {parts[0] for parts in rows if parts[1:] == ["__init__.py"]}
    files = {parts[0].split(".")[0] for parts in rows if len(parts) == 1 and parts[0].endswith((".py", ".so"))}
    modules = sorted(m for m in packages | files if m.isidentifier() and m[0] != "_" and m not in NOT_THE_LIBRARY)
    return [module for module in modules if module.lower() == name.replace("-", "_")] or modules


def examine(name: str) -> Measurements:
    try:
        distribution = metadata.distribution(name)
    except metadata.PackageNotFoundError:
        return {"name": name}
    found: Measurements = {"name": name, "version": distribution.version}
    for module in modules_of(name, distribution):
        try:
            file = importlib.import_module(module).__file__
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return found | {"error": f"{type(error).__name__}: {error}"}
        if file is None:
            return found | {"error": f"{module} has lost its __init__.py"}
        if Path(sys.prefix).resolve() not in Path(file).parent.resolve().parents:
            found["outside"] = file
    return found


def measure(request: Request) -> Measurements:
    # torch comes first in the list: an extension finds libtorch only once that is loaded.
    return {"libraries": [examine(name) for name in request.libraries]}
