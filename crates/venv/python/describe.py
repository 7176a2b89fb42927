"""Prints what torchup needs to know of this interpreter, as one line of JSON."""

import json
import os
import platform
import sys
import sysconfig


def markers() -> "dict[str, str]":
    """The PEP 508 environment."""
    return {
        "implementation_name": sys.implementation.name,
        "implementation_version": ".".join(map(str, sys.implementation.version[:3])),
        "os_name": os.name,
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "platform_release": platform.release(),
        "platform_system": platform.system(),
        "platform_version": platform.version(),
        "python_full_version": platform.python_version().rstrip("+"),
        "python_version": ".".join(platform.python_version_tuple()[:2]),
        "sys_platform": sys.platform,
    }


def main() -> None:
    description = {
        # Inside a venv, the interpreter that the venv was made from.
        "executable": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
        "include": sysconfig.get_paths()["include"],
        "free_threaded": bool(sysconfig.get_config_var("Py_GIL_DISABLED")),
        "markers": markers(),
    }
    print(json.dumps(description))


if __name__ == "__main__":
    main()
