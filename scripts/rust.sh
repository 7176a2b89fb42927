# shellcheck shell=bash
# Sourced by the other scripts. Defines `ensure_rust`, which puts a recent enough cargo on PATH.
# It needs no root, and edits no shell start-up file.

# die MESSAGE FIX
die() {
    printf 'error: %s\n  fix: %s\n' "$1" "$2" >&2
    exit 3
}

# has_rust MINIMUM: says whether the cargo on PATH has at least this version.
has_rust() {
    local found
    found=$(cargo --version 2>/dev/null | cut -d' ' -f2) || return 1
    [ -n "$found" ] && [ "$(printf '%s\n' "$1" "$found" | sort -t. -k1,1n -k2,2n | head -n1)" = "$1" ]
}

# Prints the name of this machine's release. Under Rosetta a Mac calls itself x86_64, and runs the arm64 program all the same.
release_target() {
    if [ "$(uname -s)" = Darwin ]; then echo aarch64-apple-darwin; else echo "$(uname -m)-unknown-linux-musl"; fi
}

# fetch URL FILE
fetch() {
    if command -v curl >/dev/null; then
        curl --fail --silent --show-error --location --connect-timeout 15 --output "$2" "$1"
    elif command -v wget >/dev/null; then
        wget --quiet --tries=1 --timeout=15 --output-document="$2" "$1"
    else
        echo "there is neither curl nor wget" >&2
        return 1
    fi
}

install_with_rustup() {
    local platform folder status=0
    if command -v rustup >/dev/null; then
        # The toolchain is chosen for this run only, so the user's default stays as it is.
        rustup toolchain install stable --profile minimal --no-self-update && export RUSTUP_TOOLCHAIN=stable
        return
    fi
    platform=$(uname -m | sed s/arm64/aarch64/)
    if [ "$(uname -s)" = Darwin ]; then platform+=-apple-darwin; else platform+=-unknown-linux-gnu; fi
    folder=$(mktemp -d)
    fetch "${RUSTUP_UPDATE_ROOT:-https://static.rust-lang.org/rustup}/dist/$platform/rustup-init" "$folder/rustup-init" &&
        chmod +x "$folder/rustup-init" &&
        RUSTUP_INIT_SKIP_PATH_CHECK=yes "$folder/rustup-init" -y --quiet --no-modify-path --profile minimal || status=$?
    rm -rf "$folder"
    return "$status"
}

# conda_create PREFIX PACKAGE...: serves networks that reach a conda mirror but not the makers' own servers.
conda_create() {
    local tool
    tool=$(command -v micromamba || command -v mamba || command -v conda) || return 1
    "$tool" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
}

# ensure_rust REPOSITORY
ensure_rust() {
    local minimum conda_prefix=${XDG_CACHE_HOME:-$HOME/.cache}/torchup/rust
    minimum=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$1/Cargo.toml")
    command -v cc >/dev/null ||
        die "there is no C compiler, which Rust needs to link" "on Ubuntu \`sudo apt install build-essential\`"
    has_rust "$minimum" && return
    PATH=$conda_prefix/bin:${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    hash -r
    has_rust "$minimum" && return
    echo "Installing Rust, since there is no cargo $minimum or later." >&2
    install_with_rustup >&2 || conda_create "$conda_prefix" "rust>=$minimum" >&2 || true
    hash -r
    has_rust "$minimum" ||
        die "could not install Rust $minimum or later" "check the network, or install it yourself and run this again"
}
