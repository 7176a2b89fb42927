#!/usr/bin/env bash
# Builds torchup's wheel for one target with maturin.
#
# usage: scripts/wheel.sh TARGET FILES OUTPUT [MATURIN ARGUMENTS...]
# FILES is a folder laid out like the release's archive. What it holds besides bin/torchup goes into the wheel too.
# maturin and wheel must be on PATH.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
target=${1:?usage: scripts/wheel.sh TARGET FILES OUTPUT [MATURIN ARGUMENTS...]}
files=$2
mkdir -p "$3"
output=$(cd "$3" && pwd)
data=$root/target/wheel-data
work=$(mktemp -d)
trap 'rm -rf "$work" "$data"' EXIT

rm -rf "$data"
mkdir -p "$data/scripts" "$data/data"
cp -R "$files/share" "$data/data/"
find "$files/bin" -type f ! -name torchup -exec cp {} "$data/scripts/" \;

arch=${target%%-*}
case $target in
# A static program runs on any C library, so its wheel is for both kinds of Linux.
*-linux-musl) platforms=manylinux_2_17_$arch.musllinux_1_1_$arch ;;
*-apple-darwin) platforms=macosx_11_0_arm64 ;;
*) platforms=linux_$arch ;;
esac

cd "$root/packaging"
maturin build --target "$target" --target-dir "$root/target" --compatibility linux --auditwheel skip --out "$work" "${@:4}"
# maturin would add the old alias manylinux2014 to the name, which releases have never had.
wheel tags --remove --platform-tag "$platforms" "$work"/*.whl
mv "$work"/*.whl "$output/"
