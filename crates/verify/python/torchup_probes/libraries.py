"""Imports each of the profile's libraries, and says where it came from."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import re
import sys
import sysconfig
import traceback
from importlib import metadata
from pathlib import Path

from . import Measurements, Request

# Careless wheels ship these folders at the top level.
NOT_THE_LIBRARY = {"test", "tests", "docs", "examples", "benchmarks", "scripts", "setup"}


def recorded_modules(distribution: metadata.Distribution) -> list[list[str]]:
    """Returns the packages and top-level modules in a distribution's RECORD, each as the parts of its dotted name."""
    modules = []
    for line in (distribution.read_text("RECORD") or "").splitlines():
        *folders, file_name = line.split(",")[0].split("/")
        if folders and file_name == "__init__.py":
            modules.append(folders)
        elif not folders and file_name.endswith((".py", ".so")):
            modules.append([file_name.split(".")[0]])
    return modules


def is_public(parts: list[str]) -> bool:
    if parts[0] in NOT_THE_LIBRARY:
        return False
    return all(part.isidentifier() and not part.startswith("_") for part in parts)


def modules_to_import(name: str, distribution: metadata.Distribution) -> list[str]:
    """Returns the module named like the distribution, or else its outermost public modules, if it has any."""
    public = [parts for parts in recorded_modules(distribution) if is_public(parts)]
    namesake = name.replace("-", "_")
    if not public:
        # An editable install lists none of its modules, and a system's package may have no RECORD.
        return [namesake] if namesake.isidentifier() and importlib.util.find_spec(namesake) else []
    # The depth is more than one only under a namespace, as in google.protobuf.
    depth = min(map(len, public))
    modules = sorted({".".join(parts) for parts in public if len(parts) == depth})
    return [module for module in modules if module.lower() == namesake] or modules


def is_editable(distribution: metadata.Distribution) -> bool:
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    return bool(origin.get("dir_info", {}).get("editable"))


def is_inside(file: str, folder: str) -> bool:
    parent = Path(file).parent.resolve()
    return Path(folder).resolve() in (parent, *parent.parents)


def is_in_standard_library(file: str) -> bool:
    is_package = "site-packages" in Path(file).parts or "dist-packages" in Path(file).parts
    return is_inside(file, sysconfig.get_path("stdlib")) and not is_package


def find_distribution(name: str) -> metadata.Distribution | None:
    """Finds a distribution by its normalised name."""
    with contextlib.suppress(metadata.PackageNotFoundError):
        return metadata.distribution(name)
    if sys.version_info < (3, 10):
        # These Pythons do not take ruamel-yaml and ruamel.yaml for the same name.
        for distribution in metadata.distributions():
            if re.sub(r"[-_.]+", "-", distribution.metadata["Name"] or "").lower() == name:
                return distribution
    return None


def examine(name: str, homes: list[str]) -> Measurements:
    """Imports one distribution. `homes` are the folders from which it may come."""
    distribution = find_distribution(name)
    if distribution is None:
        return {"name": name}
    found: Measurements = {"name": name, "version": distribution.version}
    for module in modules_to_import(name, distribution):
        try:
            file = importlib.import_module(module).__file__
        except (Exception, SystemExit) as error:
            traceback.print_exc()
            return {**found, "error": f"{type(error).__name__}: {error}"}
        if file is None:
            if f"{module.replace('.', '/')}/__init__.py," in (distribution.read_text("RECORD") or ""):
                return {**found, "error": f"{module} has lost its __init__.py"}
        elif is_in_standard_library(file):
            # Many projects still list a backport such as argparse, which Python's own module rightly hides.
            continue
        elif not is_editable(distribution) and not any(is_inside(file, home) for home in homes):
            found["outside"] = file
    return found


def measure(request: Request) -> Measurements:
    # torch comes first in the list: an extension finds libtorch only once that is loaded.
    anywhere = [sys.prefix, *request.inherited]
    homes = {"torch": request.inherited or anywhere}
    return {"libraries": [examine(name, homes.get(name, anywhere)) for name in request.libraries]}
