#!/usr/bin/env bash
# Builds a release into dist/: for each target an archive and a wheel, and their checksums.
#
# usage: scripts/release.sh [TARGET...]
# The targets are static Linux for x86-64 and aarch64, or on a Mac aarch64-apple-darwin. This machine's own comes first.
# It needs rustup, python3 and clang; and qemu-user, to try the other processor's program.
# With TORCHUP_NATIVE_PYTHON, a Python that has torch, this machine's target gets the native probe for that torch.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
cd "$root"
# shellcheck source=scripts/rust.sh
. scripts/rust.sh
own=$(release_target)
if [ $# = 0 ]; then
    case $own in
    *-darwin) set -- "$own" ;;
    x86_64-*) set -- "$own" aarch64-unknown-linux-musl ;;
    *) set -- "$own" x86_64-unknown-linux-musl ;;
    esac
fi
[ "$1" = "$own" ] || die "the first target must be this machine's, whose program writes the manual" "begin with $own"
for program in rustup python3 clang; do
    command -v "$program" >/dev/null || die "there is no $program" "install it"
done
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tool=$root/target/$own/release/torchup

build() {
    local variable
    variable=$(tr 'a-z-' 'A-Z_' <<<"$1")
    rustup target add "$1"
    case $1 in
    # clang and Rust's own linker and C library serve every target, so no cross toolchain is needed.
    *-musl) env "CC_${1//-/_}=clang" "CARGO_TARGET_${variable}_LINKER=rust-lld" cargo build --release --locked --target-dir target --target "$1" ;;
    *) cargo build --release --locked --target-dir target --target "$1" ;;
    esac
}

# smoke_test COMMAND...: tries detection, a plan for a GH200, and the audit of a venv that this machine's program has built.
smoke_test() {
    "$@" detect >/dev/null
    echo '{"os": "linux", "arch": "aarch64", "driver": "580.65", "gpus": [{"name": "GH200", "arch": "sm_90"}]}' >"$work/host.json"
    "$@" up --host "$work/host.json" | grep 'extension.*grouped_gemm'
    echo 'packages = ["idna"]' >"$work/profile.toml"
    "$tool" up --no-verify --profile "$work/profile.toml" --venv "$work/venv" >/dev/null
    "$@" up --dry-run --deep --venv "$work/venv" | grep 'intact, all hashed'
    rm "$work"/venv/lib/*/site-packages/idna/core.py
    "$@" up --dry-run --venv "$work/venv" | grep 'idna/core.py is missing'
}

# build_native_probe PYTHON: builds the probe for that Python's torch, and prints its path.
build_native_probe() {
    local built version
    XDG_CACHE_HOME=$work/native "$tool" verify --python "$1" --only native >&2
    built=$(echo "$work"/native/torchup/native/*/torchup-native)
    version=$("$1" -c 'import runpy, importlib.util as u; print(runpy.run_path(u.find_spec("torch").origin.replace("__init__", "version"))["__version__"])')
    cp "$built" "$work/torchup-native-$version"
    echo "$work/torchup-native-$version"
}

for target in "$@"; do
    build "$target"
    program=$root/target/$target/release/torchup
    arguments=(--target "$target" --program "$program" --tool "$tool" --output dist)
    emulator=$(command -v "qemu-${target%%-*}-static" || command -v "qemu-${target%%-*}" || true)
    if [ "$target" = "$own" ]; then
        smoke_test "$program"
        if [ -n "${TORCHUP_NATIVE_PYTHON:-}" ]; then
            probe=$(build_native_probe "$TORCHUP_NATIVE_PYTHON")
            arguments+=(--native "$probe")
        fi
    elif [ -n "$emulator" ]; then
        smoke_test "$emulator" "$program"
    else
        echo "Not tried: there is no qemu-user for $target." >&2
    fi
    python3 scripts/package.py "${arguments[@]}"
done
cat dist/SHA256SUMS
