#!/usr/bin/env bash
# Installs what the tests need, then runs the linters and the tests that need no GPU. It ends with what it has skipped.
#
# usage: scripts/test.sh [--quick | --full] [--deny-warnings]
# --quick leaves out what needs real torch, and its 3 GB of downloads.
# --full also compiles two extensions and the native probe against torch, runs the manual's commands and a whole
#   benchmark suite, builds a release and tries it over SSH, runs a job under Slurm,
#   and tries what the previous release has made.
# --deny-warnings fails on a warning from clippy. That is not the default, because each new clippy has new warnings.
set -euo pipefail

# The venvs, locks and bundles of this commit must work with the present program.
PREVIOUS_RELEASE=4db9ee22b9cdca3be7d77e45c2b2ccccf8c987f5

root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
# shellcheck source=scripts/rust.sh
. scripts/rust.sh
# shellcheck source=scripts/stages.sh
. scripts/stages.sh

extent=usual
lint_level=(--cap-lints warn)
for argument in "$@"; do
    case $argument in
    --quick | --full) extent=${argument#--} ;;
    --deny-warnings) lint_level=(--deny warnings) ;;
    *) die "unknown argument $argument" "usage: scripts/test.sh [--quick | --full] [--deny-warnings]" ;;
    esac
done

engines=${TORCHUP_TEST_ENGINES:-docker}
for engine in $engines; do
    case $engine in
    docker | podman | apptainer) ;;
    *) die "TORCHUP_TEST_ENGINES names $engine" "name docker, podman or apptainer" ;;
    esac
done

as_root() {
    if [ "$(id -u)" = 0 ]; then env "$@"; else sudo -n env "$@"; fi
}

apt_install() {
    command -v apt-get >/dev/null || return 1
    as_root apt-get update -qq || return 1
    if [[ " $* " == *" openssh-server "* ]]; then
        # The tests start sshd themselves, on loopback. This file keeps Debian from opening port 22 to the network.
        echo "Installing sshd without its service. Delete /etc/ssh/sshd_not_to_be_run if you want that."
        as_root sh -c 'mkdir -p /etc/ssh && touch /etc/ssh/sshd_not_to_be_run' || return 1
    fi
    as_root DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >/dev/null
}

# install_system_programs PROGRAM:DEBIAN_PACKAGE...
install_system_programs() {
    local pair packages=()
    for pair in "$@"; do
        command -v "${pair%:*}" >/dev/null || packages+=("${pair#*:}")
    done
    [ ${#packages[@]} -gt 0 ] || return 0
    apt_install "${packages[@]}" ||
        die "the tests need these packages: ${packages[*]}" "install them, as in \`sudo apt install ${packages[*]}\`"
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

# Runs the README's first command. It hides any GPU, because the tests with real torch are of the cpu track.
build_real_venv() {
    mkdir "$work/no-gpu"
    printf '#!/bin/sh\nexit 9\n' >"$work/no-gpu/nvidia-smi"
    chmod +x "$work/no-gpu/nvidia-smi"
    PATH=$work/no-gpu:$PATH TORCHUP_SYSROOT=$work/no-gpu exec scripts/bootstrap.sh --venv "$TORCHUP_TEST_VENV" --json >"$work/venv.json"
}

# The old source gets a target folder of its own, because its crates and its program have the names of the present ones.
build_previous_release() {
    local source=$root/target/previous/$PREVIOUS_RELEASE
    mkdir -p "$source"
    git archive "$PREVIOUS_RELEASE" | tar -x -C "$source"
    cargo build --quiet --locked --manifest-path "$source/Cargo.toml" --target-dir "$source/target"
    export TORCHUP_TEST_PREVIOUS=$source/target/debug/torchup
}

# Starts a command that leaves cores idle. Only one can be in the background at a time.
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

clean_up() {
    [ -z "$background" ] || kill "$background" 2>/dev/null || true
    wait
    rm -rf "$work"
}

# test_with_engine PROGRAM REASON
test_with_engine() {
    if [[ " $engines " != *" $1 "* ]]; then
        skip_ignored_tests "$2" "TORCHUP_TEST_ENGINES does not name $1"
    elif "$1" version >/dev/null 2>&1; then
        run_ignored_tests "$2"
    else
        skip_ignored_tests "$2" "$1 does not run here"
    fi
}

work=$(mktemp -d "${TMPDIR:-/var/tmp}/torchup-test.XXXXXX")
background=
trap clean_up EXIT

stage "Tools"
install_system_programs c++:g++ git:git curl:curl ps:procps shellcheck:shellcheck mpiexec.hydra:mpich
install_system_programs ssh:openssh-client /usr/sbin/sshd:openssh-server tcsh:tcsh fish:fish zsh:zsh
[ -d /usr/share/lmod ] || install_system_programs lmod:lmod
ensure_rust "$root"
if ! { cargo clippy --version && cargo fmt --version; } 2>/dev/null; then
    rustup component add clippy rustfmt || die "there is no clippy or no rustfmt" "install them with your Rust"
fi
# bootstrap.sh builds the very program that a plain `cargo test` uses, so nothing is compiled twice.
export TORCHUP_BUILD_PROFILE=dev TORCHUP_INSTALL_DIR=$work/bin XDG_CACHE_HOME=$work/cache
# A test has torchup build the native probe for release, and optimising that would take minutes.
export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 CARGO_PROFILE_RELEASE_OVERFLOW_CHECKS=true
# Without bytecode, each import of torch takes several times as long.
unset PYTHONDONTWRITEBYTECODE TORCHUP_RELEASE
scripts/bootstrap.sh --profile scripts/tools.toml --venv target/tools
ensure_two_pythons

export TORCHUP_TEST_VENV=$work/venv
if [ "$extent" != quick ]; then
    in_background build_real_venv
fi

stage "Linters"
cargo fmt --all --check
cargo clippy --quiet --locked --all-targets -- "${lint_level[@]}"
native_probe=(--manifest-path crates/native-probe/Cargo.toml)
cargo fmt --check "${native_probe[@]}"
cargo clippy --quiet --locked "${native_probe[@]}" --target-dir "${CARGO_TARGET_DIR:-target}" --features doc-only -- "${lint_level[@]}"
target/tools/bin/ruff format --check --quiet
target/tools/bin/ruff check --quiet
shellcheck --external-sources scripts/*.sh crates/*/shell/*.sh tests/fixtures/slurm/*.sh .ci/run

stage "Building the tests"
start_counting "$work/counts"

stage "Linters from conda-forge"
if [ -x target/linters/bin/cargo-deny ] || conda_create "$root/target/linters" cargo-deny cargo-machete actionlint >/dev/null; then
    target/linters/bin/cargo-deny --log-level error check licenses
    target/linters/bin/cargo-machete --skip-target-dir "$root"
    target/linters/bin/actionlint .github/workflows/*.yml
else
    skip_other "cargo-deny, cargo-machete and actionlint: conda-forge cannot be had here"
fi

if [ "$extent" != quick ]; then
    stage "The README's first command, with real torch"
    finish_background
    in_background target/tools/bin/mypy --python-executable "$TORCHUP_TEST_VENV/bin/python" --cache-dir "$work/mypy"
fi

stage "Tests with tiny wheels"
run_ordinary_tests --test-threads "$(($(getconf _NPROCESSORS_ONLN) + 2))"

stage "Tests with a small disk, or without a network"
if unshare --map-root-user --mount --net mount -t tmpfs none "$work" 2>/dev/null; then
    run_ignored_tests "needs user namespaces"
else
    skip_ignored_tests "needs user namespaces" "this system does not allow them"
fi

stage "Tests with containers"
test_with_engine docker "needs Docker"
if docker info 2>/dev/null | grep nvidia >/dev/null; then
    skip_ignored_tests "needs Docker without NVIDIA's toolkit" "Docker has the toolkit here"
else
    test_with_engine docker "needs Docker without NVIDIA's toolkit"
fi
test_with_engine podman "needs Podman"
test_with_engine apptainer "needs Apptainer"

stage "Tests with a free-threaded Python"
free_threaded=${TORCHUP_TEST_FREE_THREADED:-$root/target/free-threaded/bin/python3.13t}
if [ -x "$free_threaded" ] ||
    { [ "$extent" != quick ] && conda_create "$root/target/free-threaded" python=3.13 python-freethreading >/dev/null; }; then
    export TORCHUP_TEST_FREE_THREADED=$free_threaded
    run_ignored_tests "needs a free-threaded Python"
else
    skip_ignored_tests "needs a free-threaded Python" "--quick installs none, or conda-forge cannot be had here"
fi

stage "Tests with the previous release"
if [ -n "${TORCHUP_TEST_PREVIOUS:-}" ]; then
    run_ignored_tests "needs the previous release"
elif [ "$extent" != full ]; then
    skip_ignored_tests "needs the previous release" "only --full builds it, and TORCHUP_TEST_PREVIOUS is not set"
elif git cat-file -e "$PREVIOUS_RELEASE" 2>/dev/null; then
    build_previous_release
    run_ignored_tests "needs the previous release"
else
    skip_ignored_tests "needs the previous release" "the git history here lacks its commit"
fi

stage "Types of the Python source, against real torch"
if [ "$extent" = quick ]; then
    skip_other "mypy: --quick installs no torch"
else
    finish_background
fi

stage "Tests with real torch"
if [ "$extent" = quick ]; then
    skip_ignored_tests "needs the real index" "--quick leaves it out"
    skip_ignored_tests "needs real torch" "--quick installs no torch"
    skip_ignored_tests "needs real torch, and is slow" "only --full runs them"
else
    in_background run_ignored_tests "needs the real index"
    if [ "$extent" = full ]; then
        run_ignored_tests "needs real torch" "needs real torch, and is slow"
    else
        run_ignored_tests "needs real torch"
        skip_ignored_tests "needs real torch, and is slow" "only --full runs them"
    fi
    finish_background
fi

stage "Other builds of torchup, over SSH"
if [ "$extent" = full ]; then
    run_ignored_tests "needs cargo to build torchup again"
else
    skip_ignored_tests "needs cargo to build torchup again" "only --full runs it"
fi
if [ "$extent" != full ] && [ -z "${TORCHUP_TEST_RELEASE:-}" ]; then
    skip_ignored_tests "needs the Arm release" "only --full builds it, and TORCHUP_TEST_RELEASE is not set"
elif unshare --map-root-user --mount mount -t binfmt_misc none /proc/sys/fs/binfmt_misc 2>/dev/null; then
    install_system_programs clang:clang qemu-aarch64-static:qemu-user-static
    [ -n "${TORCHUP_TEST_RELEASE:-}" ] || TORCHUP_DIST=$work/dist scripts/release.sh
    TORCHUP_TEST_RELEASE=${TORCHUP_TEST_RELEASE:-$work/dist} run_ignored_tests "needs the Arm release"
else
    skip_ignored_tests "needs the Arm release" "running it under qemu takes user namespaces and Linux 6.7"
fi

stage "A job under Slurm"
if [ "$extent" != full ]; then
    skip_ignored_tests "needs real torch, Slurm and root" "only --full runs it"
elif [ "$(id -u)" = 0 ] && unshare --net --mount --uts --pid --fork --mount-proc true 2>/dev/null; then
    PATH=$PATH:/usr/sbin install_system_programs slurmd:slurm-wlm ip:iproute2
    run_ignored_tests "needs real torch, Slurm and root"
else
    skip_ignored_tests "needs real torch, Slurm and root" "its two nodes are namespaces, which only root can make"
fi

finish_counting
