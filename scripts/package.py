#!/usr/bin/env python3
"""Packs one built torchup as an archive and a wheel, and lists the folder's files in SHA256SUMS."""

from __future__ import annotations

import argparse
import base64
import gzip
import hashlib
import io
import stat
import subprocess
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
# A static program runs on any C library.
PLATFORMS = {
    "x86_64-unknown-linux-musl": "manylinux_2_17_x86_64.musllinux_1_1_x86_64",
    "aarch64-unknown-linux-musl": "manylinux_2_17_aarch64.musllinux_1_1_aarch64",
    "aarch64-apple-darwin": "macosx_11_0_arm64",
}
GENERATED = {
    "man": "share/man/man1/torchup.1",
    "bash": "share/bash-completion/completions/torchup",
    "zsh": "share/zsh/site-functions/_torchup",
    "fish": "share/fish/vendor_completions.d/torchup.fish",
}


class Entry(NamedTuple):
    path: str
    content: bytes
    mode: int = 0o644


def write_archive(path: Path, entries: list[Entry]) -> None:
    """Leaves out times and owners, so that the same program gives the same bytes."""
    with gzip.GzipFile(path, "wb", 6, mtime=0) as stream, tarfile.open(fileobj=stream, mode="w") as archive:
        for entry in entries:
            info = tarfile.TarInfo(f"torchup/{entry.path}")
            info.size, info.mode = len(entry.content), entry.mode
            archive.addfile(info, io.BytesIO(entry.content))


def record_row(file: Entry) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(file.content).digest()).rstrip(b"=").decode()
    return f"{file.path},sha256={digest},{len(file.content)}\n"


def write_checksums(folder: Path) -> None:
    lines = []
    for file in sorted(folder.glob("torchup-*")):
        lines.append(f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.name}\n")
    (folder / "SHA256SUMS").write_text("".join(lines))


def write_wheel(folder: Path, version: str, platforms: str, entries: list[Entry]) -> None:
    data = f"torchup-{version}.data"
    info = f"torchup-{version}.dist-info"
    files = []
    for entry in entries:
        if entry.path.startswith("bin/"):
            path = f"{data}/scripts/{entry.path.removeprefix('bin/')}"
        else:
            path = f"{data}/data/{entry.path}"
        files.append(entry._replace(path=path))
    metadata = (
        f"Metadata-Version: 2.4\nName: torchup\nVersion: {version}\nLicense-Expression: MIT\n"
        "Summary: From a fresh GPU machine to a PyTorch environment that is proven to train\n"
    )
    tags = "".join(f"Tag: py3-none-{platform}\n" for platform in platforms.split("."))
    files += [
        Entry(f"{info}/METADATA", metadata.encode()),
        Entry(f"{info}/WHEEL", f"Wheel-Version: 1.0\nGenerator: torchup\nRoot-Is-Purelib: false\n{tags}".encode()),
    ]
    record = "".join(record_row(file) for file in files)
    with zipfile.ZipFile(folder / f"torchup-{version}-py3-none-{platforms}.whl", "w") as wheel:
        for file in [*files, Entry(f"{info}/RECORD", f"{record}{info}/RECORD,,\n".encode())]:
            member = zipfile.ZipInfo(file.path)
            member.external_attr = (stat.S_IFREG | file.mode) << 16
            wheel.writestr(member, file.content, zipfile.ZIP_DEFLATED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", choices=PLATFORMS, required=True)
    parser.add_argument("--program", type=Path, required=True, help="the torchup to pack")
    parser.add_argument("--tool", type=Path, required=True, help="a torchup that runs here, for the manual")
    parser.add_argument("--native", type=Path, action="append", default=[], help="a native probe for that target")
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()

    def tool_output(*words: str) -> bytes:
        return subprocess.check_output([arguments.tool, *words])

    entries = [Entry("bin/torchup", arguments.program.read_bytes(), 0o755)]
    entries += [Entry(f"bin/{probe.name}", probe.read_bytes(), 0o755) for probe in arguments.native]
    entries += [Entry(path, tool_output("generate", what)) for what, path in GENERATED.items()]
    entries.append(Entry("share/doc/torchup/LICENSE", (ROOT / "LICENSE").read_bytes()))
    folder: Path = arguments.output
    folder.mkdir(parents=True, exist_ok=True)
    write_archive(folder / f"torchup-{arguments.target}.tar.gz", entries)
    write_wheel(folder, tool_output("--version").decode().split()[1], PLATFORMS[arguments.target], entries)
    write_checksums(folder)


if __name__ == "__main__":
    main()
