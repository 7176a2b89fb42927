"""Which kinds of damage each tool mends, and over which it claims success."""

from __future__ import annotations

import subprocess

from .timing import run
from .workbench import Workbench, site_packages

# Each script runs in site-packages. `cut` makes a new file, while an append also changes uv's hard-linked copy.
CUT = 'cut() { head -c "$2" "$1" >cut && mv cut "$1"; }; '
DAMAGE = {
    "a file deleted": "rm yaml/loader.py",
    "a library cut": "cut yaml/_yaml.*.so 20",
    "a file edited to the same size": "sed -i 's/def safe_load(/def safe_lead(/' yaml/__init__.py",
    "a file edited in place, and so in uv's cache": "echo 'raise SystemExit(1)' >>yaml/loader.py",
    "a corrupt .pyc": "cut yaml/__pycache__/loader.*.pyc 100",
    "a script deleted": "rm ../../../bin/tqdm",
    "an install cut off": "rm -r yaml/c* pyyaml-*/INSTALLER",
    "a stray module that hides a package": "mkdir typing_extensions && touch typing_extensions/__init__.py",
    "a dependency removed": "uv pip uninstall -q --python ../../../bin/python tqdm",
}
WORKS = "import yaml._yaml; from typing_extensions import Self; assert yaml.safe_load('a: 1') == {'a': 1}"


def benchmark(bench: Workbench) -> bool:
    commands = bench.without_extension(bench.venv)

    def works() -> bool:
        check = ["sh", "-c", '"$0/bin/python" -c "$1" && "$0/bin/tqdm" --version', str(bench.venv), WORKS]
        return subprocess.run(check, capture_output=True).returncode == 0

    print(f"{'':<46}" + "".join(f"{tool:<14}" for tool in commands))
    mends_all = True
    for kind, script in DAMAGE.items():
        outcomes = []
        for command in commands.values():
            run(commands["torchup"])
            assert works()
            subprocess.run(["bash", "-ec", CUT + script], cwd=site_packages(bench.venv), check=True)
            assert not works(), kind
            has_succeeded = subprocess.run(command, capture_output=True).returncode == 0
            if works():
                outcomes.append("mended")
            elif has_succeeded:
                outcomes.append("says done")
            else:
                outcomes.append("fails")
        print(f"{kind:<46}" + "".join(f"{outcome:<14}" for outcome in outcomes), flush=True)
        mends_all &= outcomes[0] == "mended"
    run(commands["torchup"])
    return mends_all
