"""Prints the modules that one .pth file hides or redirects, as one line of JSON.

usage: python -I -S -c THIS SITE_PACKAGES NAME.pth MODULE...
"""

import importlib.util
import json
import site
import sys


def origin(module: str) -> "str | None":
    try:
        spec = importlib.util.find_spec(module)
    except (ImportError, ValueError):
        return None
    return None if spec is None else str(spec.origin)


def main() -> None:
    folder, pth, *modules = sys.argv[1:]
    sys.path.append(folder)
    before = {module: origin(module) for module in modules}
    site.addpackage(folder, pth, None)
    print("\n" + json.dumps([module for module in modules if origin(module) != before[module]]))


if __name__ == "__main__":
    main()
