#!/usr/bin/env bash
# Builds torchup, installing Rust first where there is none, and runs `torchup up` with the same arguments.
# The program is put in ~/.local/bin, or in TORCHUP_INSTALL_DIR.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=scripts/rust.sh
. "$root/scripts/rust.sh"
destination=${TORCHUP_INSTALL_DIR:-$HOME/.local/bin}
target=${CARGO_TARGET_DIR:-$root/target}

# In a subshell, so that what building adds to PATH does not reach torchup.
(
    ensure_rust "$root"
    echo "Building torchup." >&2
    cargo build --release --locked --manifest-path "$root/Cargo.toml" --target-dir "$target" >&2 ||
        die "torchup did not build" "see cargo's error above"
)

# By a rename, since the old copy may be running.
if ! { mkdir -p "$destination" && cp "$target/release/torchup" "$destination/.torchup.new" &&
    mv -f "$destination/.torchup.new" "$destination/torchup"; }; then
    die "could not install torchup in $destination" "set TORCHUP_INSTALL_DIR to a folder of yours"
fi
case ":$PATH:" in
*":$destination:"*) echo "Installed $destination/torchup." >&2 ;;
*) printf "Installed torchup. To call it by name: export PATH=%q:\$PATH\n" "$destination" >&2 ;;
esac

exec "$destination/torchup" up "$@"
