"""Runs one probe and writes what it measured to a file, since libraries print to stdout.

usage: python run_probe.py PROBE REQUEST_JSON ANSWER_FILE

PROBE is a module of torchup_probes, or the dotted name of another. It measures and never judges.
The answer has one key: `measured`, `not_applicable` or `error`.
"""

from __future__ import annotations

import faulthandler
import gc
import importlib
import json
import math
import os
import sys
import traceback
from pathlib import Path
from typing import Any

if sys.version_info < (3, 8):  # noqa: UP036
    sys.exit("the checks need Python 3.8 or later")

from torchup_probes import NotApplicableError, Request


def finite(value: Any) -> Any:
    """JSON has no NaN or infinity; they travel as null."""
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def answer(name: str, request: Request) -> dict[str, Any]:
    stage = "import"
    try:
        probe = importlib.import_module(name if "." in name else f"torchup_probes.{name}")
        if request.device is not None:
            stage = "device"
            resources = importlib.import_module("torchup_probes.resources")
            resources.claim_device(request)
            stage = "measure"
            return {"measured": finite(resources.measure_within_memory(probe.measure, request))}
        stage = "measure"
        return {"measured": finite(probe.measure(request))}
    except NotApplicableError as reason:
        return {"not_applicable": str(reason)}
    except Exception as error:
        traceback.print_exc()
        return {"error": {"stage": stage, "message": f"{type(error).__name__}: {error}"}}


def main() -> None:
    faulthandler.enable()
    # Collecting while torch is imported takes a tenth of the time, and this process is short-lived.
    gc.disable()
    name, request, answer_file = sys.argv[1:]
    Path(answer_file).write_text(json.dumps(answer(name, Request(**json.loads(request)))), encoding="utf-8")
    sys.stdout.flush()
    sys.stderr.flush()
    # Tearing torch down takes up to a second and proves nothing.
    os._exit(0)


if __name__ == "__main__":
    main()
