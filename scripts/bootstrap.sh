#!/usr/bin/env bash
# Installs torchup, and runs `torchup up` with the same arguments.
# With TORCHUP_RELEASE, a release's address or folder, it takes the prebuilt program. Otherwise it builds it, installing
# Rust first where there is none. The program is put in ~/.local/bin, or in TORCHUP_INSTALL_DIR.
# TORCHUP_BUILD_PROFILE=dev builds without optimising, as `cargo test` does.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=scripts/rust.sh
. "$root/scripts/rust.sh"
destination=${TORCHUP_INSTALL_DIR:-$HOME/.local/bin}

# Each program is renamed into place, because the old copy may be running.
install_programs() {
    local program
    for program in "$@"; do
        if ! { mkdir -p "$destination" && cp "$program" "$destination/.torchup.new" &&
            mv -f "$destination/.torchup.new" "$destination/${program##*/}"; }; then
            die "could not install torchup in $destination" "set TORCHUP_INSTALL_DIR to a folder of yours"
        fi
    done
}

# This runs in a subshell, so that what building adds to PATH does not reach torchup.
from_source() (
    target=${CARGO_TARGET_DIR:-$root/target}
    profile=${TORCHUP_BUILD_PROFILE:-release}
    folder=$profile
    [ "$profile" != dev ] || folder=debug
    ensure_rust "$root"
    echo "Building torchup." >&2
    cargo build --profile "$profile" --locked --manifest-path "$root/Cargo.toml" --target-dir "$target" >&2 ||
        die "torchup did not build" "see cargo's error above"
    install_programs "$target/$folder/torchup"
)

# No message names the address, which may hold credentials.
from_release() (
    archive=torchup-$(release_target).tar.gz
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    for file in SHA256SUMS "$archive"; do
        case $TORCHUP_RELEASE in
        *://*) fetch "${TORCHUP_RELEASE%/}/$file" "$folder/$file" ;;
        *) cp "$TORCHUP_RELEASE/$file" "$folder/$file" ;;
        esac || die "could not get $file from TORCHUP_RELEASE" "check it, or unset it to build from source"
    done
    expected=$(tr -d '\r*' <"$folder/SHA256SUMS" | awk -v name="$archive" '$2 == name { print tolower($1) }')
    found=$({ sha256sum "$folder/$archive" || shasum -a 256 "$folder/$archive"; } 2>/dev/null | cut -d' ' -f1)
    if [ -z "$expected" ] || [ "$expected" != "$found" ]; then
        die "$archive does not have the checksum in the release's SHA256SUMS" "get the release again; nothing was installed"
    fi
    tar -C "$folder" -xzf "$folder/$archive"
    install_programs "$folder"/torchup/bin/*
    # man and the shells find the manual and the completions by themselves, if share/ lies beside a bin/ on PATH.
    [ "${destination##*/}" != bin ] || cp -R "$folder/torchup/share" "$destination/.." 2>/dev/null || true
)

if [ -n "${TORCHUP_RELEASE:-}" ]; then from_release; else from_source; fi
case ":$PATH:" in
*":$destination:"*) echo "Installed $destination/torchup." >&2 ;;
*) printf "Installed torchup. To call it by name: export PATH=%q:\$PATH\n" "$destination" >&2 ;;
esac

exec "$destination/torchup" up "$@"
