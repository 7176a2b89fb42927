#!/usr/bin/env bash
# Installs what the tests need, then runs the linters and the tests that need no GPU.
#
# usage: scripts/test.sh [--quick | --full]
# --quick leaves out what needs real torch, and its 3 GB of downloads.
# --full also compiles two extensions against it, runs the manual's commands, and runs a job under Slurm.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
# shellcheck source=scripts/rust.sh
. scripts/rust.sh
extent=${1:-}
case $extent in
"" | --quick | --full) ;;
*) die "unknown argument $1" "usage: scripts/test.sh [--quick | --full]" ;;
esac

stage() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# install_system_programs PROGRAM:DEBIAN_PACKAGE...
install_system_programs() {
    local pair packages=() as_root=()
    for pair in "$@"; do
        command -v "${pair%:*}" >/dev/null || packages+=("${pair#*:}")
    done
    [ ${#packages[@]} -gt 0 ] || return 0
    [ "$(id -u)" = 0 ] || as_root=(sudo -n)
    if ! { command -v apt-get >/dev/null && command -v "${as_root[0]:-apt-get}" >/dev/null && "${as_root[@]}" apt-get update -qq &&
        "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${packages[@]}" >/dev/null; }; then
        die "the tests need these packages: ${packages[*]}" "install them, as in \`sudo apt install ${packages[*]}\`"
    fi
}

# The tests move a venv from one version of Python to another.
ensure_two_pythons() {
    local minor python found=0
    for minor in 10 11 12 13 14; do
        for python in "python3.$minor" {"$HOME/.pyenv/versions",target/pythons}/*/bin/"python3.$minor"; do
            if "$python" -c 'import sysconfig; open(sysconfig.get_paths()["include"] + "/Python.h")' 2>/dev/null; then
                found=$((found + 1))
                break
            fi
        done
    done
    [ "$found" -lt 2 ] || return 0
    target/tools/bin/uv python install --no-bin --install-dir target/pythons 3.12 3.13 && return
    for minor in 12 13; do
        conda_create "$root/target/pythons/conda-3.$minor" "python=3.$minor" ||
            die "the tests need two Pythons from 3.10 to 3.14, with headers" "install them with pyenv or conda"
    done
}

build_real_venv() {
    # On a machine with a GPU too, these tests are of the cpu track.
    mkdir "$work/no-gpu"
    printf '#!/bin/sh\nexit 9\n' >"$work/no-gpu/nvidia-smi"
    chmod +x "$work/no-gpu/nvidia-smi"
    PATH=$work/no-gpu:$PATH TORCHUP_SYSROOT=$work/no-gpu exec scripts/bootstrap.sh --venv "$TORCHUP_TEST_VENV" --json >"$work/venv.json"
}

# For one command at a time that leaves cores idle.
in_background() {
    "$@" >"$work/background.log" 2>&1 &
    background=$!
}

finish_background() {
    local status=0
    wait "$background" || status=$?
    background=
    cat "$work/background.log"
    return "$status"
}

work=$(mktemp -d "${TMPDIR:-/var/tmp}/torchup-test.XXXXXX")
background=
trap '[ -z "$background" ] || kill "$background" 2>/dev/null || true; wait; rm -rf "$work"' EXIT

stage "Tools"
install_system_programs c++:g++ git:git curl:curl ps:procps shellcheck:shellcheck mpiexec.hydra:mpich
[ -d /usr/share/lmod ] || install_system_programs lmod:lmod
ensure_rust "$root"
if ! { cargo clippy --version && cargo fmt --version; } 2>/dev/null; then
    rustup component add clippy rustfmt || die "there is no clippy or no rustfmt" "install them with your Rust"
fi
# Optimising takes longer than it would save, and would hide an overflow.
export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS=true
export CARGO_TARGET_DIR=$root/target/test TORCHUP_INSTALL_DIR=$work/bin XDG_CACHE_HOME=$work/cache
# Without bytecode, each import of torch takes several times as long.
unset PYTHONDONTWRITEBYTECODE TORCHUP_RELEASE
scripts/bootstrap.sh --profile scripts/tools.toml --venv target/tools
ensure_two_pythons

export TORCHUP_TEST_VENV=$work/venv
if [ "$extent" != --quick ]; then
    in_background build_real_venv
fi

stage "Linters"
cargo fmt --all --check
cargo clippy --quiet --locked --release --workspace --all-targets -- --deny warnings
cargo fmt --check --manifest-path crates/native-probe/Cargo.toml
cargo clippy --quiet --locked --release --manifest-path crates/native-probe/Cargo.toml --features doc-only -- --deny warnings
target/tools/bin/ruff format --check --quiet
target/tools/bin/ruff check --quiet
shellcheck --external-sources scripts/*.sh tests/fixtures/slurm/*.sh .ci/run

if [ -x target/linters/bin/cargo-deny ] || conda_create "$root/target/linters" cargo-deny cargo-machete actionlint >/dev/null; then
    target/linters/bin/cargo-deny --log-level error check licenses
    target/linters/bin/cargo-machete --skip-target-dir "$root"
    target/linters/bin/actionlint .github/workflows/*.yml
else
    echo "Skipped: cargo-deny, cargo-machete and actionlint, which come from conda-forge."
fi

if [ "$extent" != --quick ]; then
    cargo test --quiet --locked --release --workspace --no-run
    stage "The README's first command, with real torch"
    finish_background
    in_background target/tools/bin/mypy --python-executable "$TORCHUP_TEST_VENV/bin/python" --cache-dir "$work/mypy"
fi

stage "Tests with tiny wheels"
cargo test --quiet --locked --release --workspace -- --test-threads "$(($(getconf _NPROCESSORS_ONLN) + 2))"

for engine in ${TORCHUP_TEST_ENGINES:-docker}; do
    stage "Tests with $engine"
    if "$engine" version >/dev/null 2>&1; then
        cargo test --locked --release --workspace --test e2e -- --ignored "containers::${engine}_"
    else
        echo "Skipped: $engine does not run here."
    fi
done
[ "$extent" != --quick ] || exit 0

stage "Types of the Python source, against real torch"
finish_background

stage "Tests with real torch"
in_background cargo test --locked --release --workspace --test e2e -- --ignored tracks::
left_out=(--skip containers:: --skip slurm_ --skip tracks::)
[ "$extent" = --full ] || left_out+=(--skip ::full_)
cargo test --locked --release --workspace --test e2e -- --ignored "${left_out[@]}"
finish_background

stage "A job under Slurm"
if [ "$extent" != --full ]; then
    echo "Skipped: only --full runs it."
elif [ "$(id -u)" = 0 ] && unshare --net --mount --uts --pid --fork --mount-proc true 2>/dev/null; then
    PATH=$PATH:/usr/sbin install_system_programs slurmd:slurm-wlm ip:iproute2
    cargo test --locked --release --workspace --test e2e -- --ignored slurm_
else
    echo "Skipped: its two nodes are namespaces, which only root can make."
fi

stage "All passed"
