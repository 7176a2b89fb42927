#!/usr/bin/env bash
# Builds a release into dist/, or into TORCHUP_DIST: for each target an archive and a wheel, and their checksums.
#
# usage: scripts/release.sh [TARGET...]
# The targets are static Linux for x86-64 and aarch64, or on a Mac aarch64-apple-darwin. This machine's own comes first.
# It needs rustup and clang, and installs maturin. With qemu-user, it also tries the other processor's program.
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
for program in rustup clang; do
    command -v "$program" >/dev/null || die "there is no $program" "install it"
done
dist=${TORCHUP_DIST:-$root/dist}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
tool=$root/target/$own/release/torchup

# build TARGET: builds the program, and leaves the variables set that maturin needs to build it alike.
build() {
    local variable
    variable=$(tr 'a-z-' 'A-Z_' <<<"$1")
    rustup target add "$1"
    case $1 in
    # clang and Rust's own linker and C library serve every target, so no cross toolchain is needed.
    *-musl) export "CC_${1//-/_}=clang" "CARGO_TARGET_${variable}_LINKER=rust-lld" ;;
    esac
    cargo build --release --locked --package torchup --target-dir target --target "$1"
}

# write_documents FOLDER: writes the man page, the completions and the licence under FOLDER/share.
write_documents() {
    local share=$1/share
    mkdir -p "$share"/{man/man1,bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/torchup}
    "$tool" generate man >"$share/man/man1/torchup.1"
    "$tool" generate bash >"$share/bash-completion/completions/torchup"
    "$tool" generate zsh >"$share/zsh/site-functions/_torchup"
    "$tool" generate fish >"$share/fish/vendor_completions.d/torchup.fish"
    cp LICENSE "$share/doc/torchup/"
}

# write_archive TARGET: packs $work/torchup. Times and owners are left out, so that the same program gives the same bytes.
write_archive() {
    local as_root=(--owner=0 --group=0)
    [ "$(uname -s)" != Darwin ] || as_root=(--uid 0 --gid 0 --no-mac-metadata)
    find "$work/torchup" -exec env TZ=UTC touch -t 200001010000 {} +
    (cd "$work" && find torchup -type f | LC_ALL=C sort | tar -c "${as_root[@]}" --numeric-owner -f - -T -) |
        gzip -n >"$dist/torchup-$1.tar.gz"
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

# build_native_probe PYTHON: builds the probe for that Python's torch, and puts it beside the program.
build_native_probe() {
    local version
    XDG_CACHE_HOME=$work/native "$tool" verify --python "$1" --only native
    version=$("$1" -c 'import runpy, importlib.util as u; print(runpy.run_path(u.find_spec("torch").origin.replace("__init__", "version"))["__version__"])')
    cp "$work"/native/torchup/native/*/torchup-native "$work/torchup/bin/torchup-native-$version"
}

mkdir -p "$dist"
for target in "$@"; do
    build "$target"
    program=$root/target/$target/release/torchup
    rm -rf "$work/torchup"
    mkdir -p "$work/torchup/bin"
    cp "$program" "$work/torchup/bin/"
    write_documents "$work/torchup"
    emulator=$(command -v "qemu-${target%%-*}-static" || command -v "qemu-${target%%-*}" || true)
    if [ "$target" = "$own" ]; then
        smoke_test "$program"
        "$tool" up --no-verify --profile scripts/release-tools.toml --venv "$work/tools" >/dev/null
        [ -z "${TORCHUP_NATIVE_PYTHON:-}" ] || build_native_probe "$TORCHUP_NATIVE_PYTHON"
    elif [ -n "$emulator" ]; then
        smoke_test "$emulator" "$program"
    else
        echo "Not tried: there is no qemu-user for $target." >&2
    fi
    write_archive "$target"
    PATH=$work/tools/bin:$PATH scripts/wheel.sh "$target" "$work/torchup" "$dist" --release
done
cd "$dist"
{ sha256sum torchup-* 2>/dev/null || shasum -a 256 torchup-*; } | tee SHA256SUMS
