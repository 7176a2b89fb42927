#!/usr/bin/env python3
"""Measures `torchup --ssh` against a real sshd on loopback, with keys and a home folder of its own. Prints ratios.

It needs OpenSSH's server, and a network for one small package.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import HEADER, Command, medians, report, run

HOSTS = 16
PROJECT_FILES = 1000
ROUNDS = 9
MAX_MEGABYTES = 100


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def is_listening(port: int) -> bool:
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def sshd(work: Path) -> Iterator[Path]:
    """Runs the server, and yields a configuration for ssh in which every name leads to it."""
    for key in ("host-key", "user-key"):
        run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", work / key])
    port = free_port()
    (work / "home").mkdir()
    (work / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {work}/host-key\nAuthorizedKeysFile {work}/user-key.pub\n"
        "PidFile none\nStrictModes no\nUsePAM no\nPasswordAuthentication no\n"
        f"MaxStartups 100\nSetEnv HOME={work}/home\n"
    )
    (work / "known_hosts").write_text(f"[127.0.0.1]:{port} {(work / 'host-key.pub').read_text()}")
    config = work / "ssh_config"
    config.write_text(
        f"HostName 127.0.0.1\nPort {port}\nIdentityFile {work}/user-key\nUserKnownHostsFile {work}/known_hosts\n"
    )
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    with subprocess.Popen(["/usr/sbin/sshd", "-D", "-f", work / "sshd_config"]) as server:
        try:
            while server.poll() is None and not is_listening(port):
                time.sleep(0.01)
            yield config
        finally:
            server.terminate()


def peak_megabytes_with_children(command: Command) -> float:
    """Samples the memory of a command and its ssh processes together. Each counts its share of shared pages."""
    peak_kilobytes = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as torchup:
        while torchup.poll() is None:
            kilobytes = 0
            children = subprocess.run(["pgrep", "-P", str(torchup.pid)], capture_output=True, text=True, check=False)
            for pid in [str(torchup.pid), *children.stdout.split()]:
                # A process can end between being listed and being read.
                with contextlib.suppress(OSError):
                    for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
                        if line.startswith("Pss:"):
                            kilobytes += int(line.split()[1])
            peak_kilobytes = max(peak_kilobytes, kilobytes)
            time.sleep(0.02)
    if torchup.returncode != 0 or peak_kilobytes == 0:
        sys.exit(f"{command} failed, or its memory could not be read")
    return peak_kilobytes / 1024


def write_project(folder: Path) -> None:
    folder.mkdir()
    (folder / "requirements.txt").write_text("idna\n")
    for number in range(PROJECT_FILES):
        (folder / f"module_{number}.py").write_text(f"NUMBER = {number}\n" * 200)


def measure(torchup: Path, work: Path, config: Path) -> bool:
    os.environ["TORCHUP_SSH"] = f"ssh -F {config}"
    names = ",".join(f"box{number}" for number in range(HOSTS))
    write_project(work / "project")
    os.chdir(work / "project")
    print(HEADER)

    first = peak_megabytes_with_children([torchup, "--ssh", names, "detect", "--send", "."])
    is_met = report(f"{HOSTS} new hosts / {MAX_MEGABYTES} MB", first, MAX_MEGABYTES, 1, "MB")

    # A machine that reaches its packages through a proxy of its own needs these.
    trust = [f"--send-env={name}" for name in ("SSL_CERT_FILE", "PIP_CERT") if name in os.environ]
    up: Command = [torchup, "--ssh", "box", "up", ".", "--no-verify", *trust]
    run(up)
    commands: dict[str, Command] = {
        "detect": [torchup, "--ssh", "box", "detect"],
        "run true": [torchup, "--ssh", "box", "run", "true"],
        f"up . with {PROJECT_FILES} files": up,
    }
    plain, *times = medians([["ssh", "-F", config, "box", "true"], *commands.values()], ROUNDS)
    for name, seconds in zip(commands, times):
        is_met &= report(f"{name} / ssh HOST true", seconds, plain, 3)

    again = peak_megabytes_with_children([torchup, "--ssh", names, "run", "sleep", "3"])
    return report(f"{HOSTS} hosts running at once / {MAX_MEGABYTES} MB", again, MAX_MEGABYTES, 1, "MB") and is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torchup", type=Path, default=Path(__file__).parents[1] / "target/release/torchup")
    torchup = parser.parse_args().torchup.absolute()
    with tempfile.TemporaryDirectory() as work, sshd(Path(work)) as config:
        is_met = measure(torchup, Path(work), config)
    sys.exit(0 if is_met else 1)


if __name__ == "__main__":
    main()
