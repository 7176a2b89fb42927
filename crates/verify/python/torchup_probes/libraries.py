"""Imports each of the profile's libraries, and says where it came from."""

import importlib
import importlib.util
import json
import sys
import traceback
from importlib import metadata
from pathlib import Path

from . import Measurements, Request

# Folders that careless wheels ship at the top level.
NOT_THE_LIBRARY = {"test", "tests", "docs", "examples", "benchmarks", "scripts", "setup"}


def modules_of(name: str, distribution: metadata.Distribution) -> list[str]:
    """The module named like the distribution; else its outermost public modules. Data-only packages have none."""
    rows = [line.split(",")[0].split("/") for line in (distribution.read_text("RECORD") or "").splitlines()]
    packages = [parts[:-1] for parts in rows if parts[-1] == "__init__.py"]
    files = [[parts[0].split(".")[0]] for parts in rows if len(parts) == 1 and parts[0].endswith((".py", ".so"))]
    public = [
        parts
        for parts in packages + files
        if parts and parts[0] not in NOT_THE_LIBRARY and all(p.isidentifier() and p[0] != "_" for p in parts)
    ]
    namesake = name.replace("-", "_")
    if not public:
        # An editable install lists none of its modules, and a system's package may have no RECORD.
        return [namesake] if namesake.isidentifier() and importlib.util.find_spec(namesake) else []
    # Deeper than one only under a namespace, as in google.protobuf.
    depth = min(map(len, public))
    modules = sorted({".".join(parts) for parts in public if len(parts) == depth})
    return [module for module in modules if module.lower() == namesake] or modules


def is_editable(distribution: metadata.Distribution) -> bool:
    return bool(json.loads(distribution.read_text("direct_url.json") or "{}").get("dir_info", {}).get("editable"))


def is_inside(file: str, folder: str) -> bool:
    return Path(file).parent.resolve().is_relative_to(Path(folder).resolve())


def examine(name: str, homes: list[str]) -> Measurements:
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
            if f"{module.replace('.', '/')}/__init__.py," in (distribution.read_text("RECORD") or ""):
                return found | {"error": f"{module} has lost its __init__.py"}
        elif not is_editable(distribution) and not any(is_inside(file, home) for home in homes):
            found["outside"] = file
    return found


def measure(request: Request) -> Measurements:
    # torch comes first in the list: an extension finds libtorch only once that is loaded.
    anywhere = [sys.prefix, *request.inherited]
    homes = {"torch": request.inherited or anywhere}
    return {"libraries": [examine(name, homes.get(name, anywhere)) for name in request.libraries]}
