"""Two builds of torchup side by side. Each figure of the new one must be within 10% of the old one's."""

from __future__ import annotations

import functools
import json
import os
import shutil
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .diagnose import write_log
from .timing import Command, header, peak_megabytes, report, run, seconds_to_first_line
from .up import multiply_files
from .workbench import site_packages, stand_in_for_gpu

TARGET = 1.10
HEADER = header("new", "old")
PROFILE = ["--track", "gh200"]
WITHOUT_EXTENSION = ["--skip", "grouped_gemm"]


def callers_uv_cache() -> str:
    cache_home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return os.environ.get("UV_CACHE_DIR") or f"{cache_home}/uv"


class Program:
    """One build of torchup, with venvs and a cache of its own. Only the downloads in uv's cache are shared."""

    def __init__(self, executable: Path, folder: Path) -> None:
        self.executable = executable
        self.folder = folder
        self.venv = folder / "venv"
        self.compile_caches = folder / "compiled"
        folder.mkdir()
        self.env = os.environ | {
            "XDG_CACHE_HOME": str(folder / "cache"),
            "UV_CACHE_DIR": callers_uv_cache(),
            "TORCHINDUCTOR_CACHE_DIR": str(self.compile_caches / "inductor"),
            "TRITON_CACHE_DIR": str(self.compile_caches / "triton"),
        }
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)

    def seconds(self, arguments: Command) -> float:
        return run([self.executable, *arguments], self.env)

    def megabytes(self, arguments: Command) -> float:
        return peak_megabytes([self.executable, *arguments], self.env)

    def up(self, *more: str) -> Command:
        """Returns the arguments that build or repair this program's venv, without the extension."""
        return ["up", *PROFILE, *WITHOUT_EXTENSION, "--no-verify", "--venv", self.venv, *more]


class Comparison:
    def __init__(self, new: Path, old: Path, folder: Path) -> None:
        self.folder = folder
        self.new = Program(new, folder / "new")
        self.old = Program(old, folder / "old")
        self.programs = [self.new, self.old]
        self.is_met = True
        print(HEADER, flush=True)

    def compare(
        self, what: str, measure: Callable[[Program], float], rounds: int, unit: str = "s", warm_up: bool = True
    ) -> None:
        """Reports the medians. The programs take turns, and swap places each round, so that neither is favoured."""
        if warm_up:
            for program in self.programs:
                measure(program)
        figures: dict[Program, list[float]] = {self.new: [], self.old: []}
        order = list(self.programs)
        for _ in range(rounds):
            for program in order:
                figures[program].append(measure(program))
            order.reverse()
        new = statistics.median(figures[self.new])
        old = statistics.median(figures[self.old])
        if unit == "s" and old < 1:
            new, old, unit = new * 1000, old * 1000, "ms"
        self.is_met &= report(what, new, old, TARGET, unit)

    def build_venvs(self) -> None:
        tools = self.folder / "bin"
        if not tools.exists():
            tools.mkdir()
            stand_in_for_gpu(tools)
            for program in self.programs:
                program.env["PATH"] = f"{tools}:{program.env['PATH']}"
        for program in self.programs:
            program.seconds(program.up())
        # The second venv's hard links have moved the change times in the first, which makes its next audit hash all.
        for program in self.programs:
            program.seconds(program.up())
        os.sync()

    def remove_venvs(self) -> None:
        for program in self.programs:
            shutil.rmtree(program.venv)


def idle_seconds(program: Program) -> float:
    return program.seconds(program.up())


def idle_megabytes(program: Program) -> float:
    return program.megabytes(program.up())


def repair_seconds(program: Program) -> float:
    # The other program's repair has made new hard links to these files. Hashing them again is not part of a repair.
    program.seconds(program.up())
    (site_packages(program.venv) / "yaml/loader.py").unlink()
    return program.seconds(program.up())


def new_venv_seconds(program: Program, more: Command) -> float:
    venv = program.folder / "second"
    seconds = program.seconds(["up", *PROFILE, "--no-verify", "--venv", venv, *more])
    shutil.rmtree(venv)
    # Without this, the next command would pay for writing out this one's files.
    os.sync()
    return seconds


def cold_seconds(program: Program) -> float:
    cache = program.folder / "cold-cache"
    warm_env = program.env
    program.env = warm_env | {"XDG_CACHE_HOME": str(cache), "UV_CACHE_DIR": str(cache / "uv")}
    seconds = new_venv_seconds(program, WITHOUT_EXTENSION)
    program.env = warm_env
    shutil.rmtree(cache)
    os.sync()
    return seconds


def compare_up(both: Comparison) -> None:
    both.build_venvs()
    both.compare("nothing to do", idle_seconds, 60)
    both.compare("nothing to do, peak memory", idle_megabytes, 6, "MB")
    both.compare("run -- true", lambda program: program.seconds(["run", "--venv", program.venv, "--", "true"]), 200)
    both.compare("--deep", lambda program: program.seconds(program.up("--deep")), 4)
    both.compare("repairing pyyaml", repair_seconds, 10)
    both.compare("a second venv, without the extension", lambda p: new_venv_seconds(p, WITHOUT_EXTENSION), 4)


def compare_tenfold(both: Comparison) -> None:
    both.build_venvs()
    for program in both.programs:
        multiply_files(site_packages(program.venv), 10)
    os.sync()
    both.compare("ten times the files, time", idle_seconds, 12)
    both.compare("ten times the files, memory", idle_megabytes, 4, "MB")
    both.remove_venvs()


def compare_diagnose(both: Comparison) -> None:
    both.build_venvs()
    both.compare("doctor", lambda program: program.seconds(["doctor", "--venv", program.venv]), 30)
    log = both.folder / "log"
    write_log(log)
    os.sync()
    # The log is in the page cache already, so it needs no warm-up.
    both.compare("explain of 1 GB", lambda program: program.seconds(["explain", log]), 4, warm_up=False)
    both.compare("explain, peak memory", lambda program: program.megabytes(["explain", log]), 1, "MB", warm_up=False)
    log.unlink()


def compare_extension(both: Comparison) -> None:
    """Each program compiles grouped_gemm into its own cache during the warm-up."""
    both.build_venvs()
    both.compare("a second venv, with grouped_gemm", lambda program: new_venv_seconds(program, []), 4)


def compare_cold(both: Comparison) -> None:
    both.build_venvs()
    both.compare("a venv from empty caches", cold_seconds, 4, warm_up=False)


def verify_seconds(program: Program, arguments: Command) -> float:
    shutil.rmtree(program.compile_caches, ignore_errors=True)
    return program.seconds(arguments)


def checks_of(program: Program, arguments: Command) -> dict[str, Any]:
    """Returns the results of `verify`, by the id of their check."""
    finished = subprocess.run([program.executable, *arguments, "--json"], env=program.env, capture_output=True)
    if finished.returncode != 0:
        raise SystemExit(f"{program.executable} verify failed:\n{finished.stderr.decode()}")
    return {check["id"]: check for check in json.loads(finished.stdout)["checks"]}


def compare_verify(both: Comparison, venv: Path) -> None:
    """Both programs check the same venv, in which they write nothing but bytecode. This needs no network."""
    verify: Command = ["verify", "--venv", venv]
    # This first run is also the warm-up.
    results = [checks_of(program, verify) for program in both.programs]
    timed = {"all checks": verify, "--only compile": [*verify, "--only", "compile"]}
    if all(checks["native"]["status"] == "pass" for checks in results):
        timed["--only native"] = [*verify, "--only", "native"]
    else:
        print("Skipped verify --only native: it needs a native probe beside each program.", flush=True)
    for what, arguments in timed.items():
        both.compare(f"verify, {what}", functools.partial(verify_seconds, arguments=arguments), 4, warm_up=False)

    def seconds_per_petaflop(program: Program) -> float:
        return 1000 / float(checks_of(program, [*verify, "--only", "matmul"])["matmul"]["metrics"]["tflops"])

    def first_line_seconds(program: Program) -> float:
        return seconds_to_first_line([program.executable, *verify, "--only", "device"], program.env)

    both.compare("matmul, time for 1000 TFLOP", seconds_per_petaflop, 2, warm_up=False)
    both.compare("verify, the first line of output", first_line_seconds, 8, warm_up=False)


PARTS = {
    "up": compare_up,
    "diagnose": compare_diagnose,
    "tenfold": compare_tenfold,
    "extension": compare_extension,
    "cold": compare_cold,
}
# The other parts compile for minutes or download gigabytes.
DEFAULT_PARTS = ["up", "diagnose", "tenfold"]
