"""Prints what this interpreter can import, without importing it, as one line of JSON. Null if it has no torch."""

import contextlib
import importlib.util
import json
import os
import sys
from importlib import metadata


def describe(distribution: metadata.Distribution) -> "dict[str, object]":
    scripts = {entry.name: entry.value for entry in distribution.entry_points if entry.group == "console_scripts"}
    return {
        "name": distribution.metadata.get("Name") or "",
        "version": distribution.metadata.get("Version") or "",
        "requires": distribution.requires or [],
        "scripts": scripts,
    }


def main() -> None:
    sys.path[:] = [folder for folder in sys.path if folder]
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        print("\nnull")
        return
    folders, packages = [], []
    for folder in dict.fromkeys(map(os.path.abspath, sys.path)):
        found = []
        for distribution in metadata.distributions(path=[folder]):
            # One package with garbled metadata must not hide the others.
            with contextlib.suppress(Exception):
                found.append(describe(distribution))
        if found:
            folders.append(folder)
            packages += found
    print("\n" + json.dumps({"torch": os.path.dirname(torch.origin), "folders": folders, "packages": packages}))


if __name__ == "__main__":
    main()
