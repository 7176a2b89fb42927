# shellcheck shell=sh
# Puts torchup on a machine that has nothing but a POSIX shell, and then becomes that torchup.
#
# `sh` reads this file from SSH's standard input, followed by one call at a time. Each call ends
# with a reply, and nothing more is sent before the reply has arrived. That is what lets a call
# read a file from the same input.

# The line break ends whatever the user's start-up files have printed.
reply() {
    printf '\ntorchup-ssh: %s\n' "$*"
}

# A failure ends the shell, which would otherwise take the rest of an upload for commands.
fail() {
    reply failed "$1"
    exit 1
}

remove_work() {
    [ -z "$work" ] || rm -rf "$work"
    work=
}

# is_usable PROGRAM: says whether the program runs here, and is the version that is wanted.
is_usable() {
    [ "$("$1" --serve-ssh version </dev/null 2>/dev/null)" = "$version" ]
}

start() {
    reply started
    exec "$folder/torchup" --serve-ssh session
}

# greet BUILD_ID VERSION: starts that build if it is here, and otherwise names this machine's kind.
greet() {
    version=$2
    work=
    system=$(uname -sm)
    programs=${XDG_DATA_HOME:-$HOME/.local/share}/torchup/programs
    # Machines of several kinds can share one home folder.
    folder=$programs/$1-${system##* }
    if is_usable "$folder/torchup"; then
        start
    fi
    trap remove_work EXIT
    trap 'exit 1' HUP PIPE TERM
    reply missing "$system"
}

# receive BYTES SHA256: reads a file into $work/upload.
receive() {
    remove_work
    mkdir -p "$programs" 2>&1 || fail write
    work=$(mktemp -d "$programs/new.XXXXXX") || fail write
    reply ready
    head -c "$1" >"$work/upload" || fail write
    found=$({ sha256sum || shasum -a 256; } <"$work/upload" 2>/dev/null) || fail no-checksum
    [ "${found%% *}" = "$2" ] || fail checksum
    reply received
}

# A link lets a user who logs in call torchup by name. Any other file of that name is theirs.
link_program() {
    link=$HOME/.local/bin/torchup
    case $(readlink "$link") in
    "$programs"/*) ln -sf "$folder/torchup" "$link" ;;
    *) mkdir -p "$HOME/.local/bin" && ln -s "$folder/torchup" "$link" ;;
    esac
}

# place_program FILE: machines that share a home folder install at the same time, and none may
# replace the program that another is running. ln never replaces a file.
place_program() {
    ln "$1" "$folder/torchup" 2>/dev/null || is_usable "$folder/torchup" || mv -f "$1" "$folder/torchup"
}

# adopt FOLDER: moves the programs in the folder into place and starts torchup, if it runs here.
adopt() {
    if ! is_usable "$1/torchup"; then
        "$1/torchup" --version </dev/null 2>&1
        reply unusable
        return
    fi
    mkdir -p "$folder" 2>&1 || fail write
    # A release can have native probes beside the program.
    for probe in "$1"/torchup-*; do
        [ ! -e "$probe" ] || mv -f "$probe" "$folder/" 2>&1 || fail write
    done
    place_program "$1/torchup" 2>&1 || fail write
    link_program 2>/dev/null
    remove_work
    start
}

unpack() {
    tar -C "$work" -xzf "$work/upload" 2>&1 || fail unpack
}

# The next three functions each install one kind of upload.
install_program() {
    { chmod +x "$work/upload" && mv "$work/upload" "$work/torchup"; } 2>&1 || fail write
    adopt "$work"
}

install_release() {
    unpack
    adopt "$work/torchup/bin"
}

install_source() {
    unpack
    # The input ends when the user presses Ctrl-C, and the build must end with it.
    exec 3<&0
    { read -r _ <&3 || kill 0; } &
    watcher=$!
    exec 3<&-
    bash -c 'cd "$1" && . scripts/rust.sh && ensure_rust . && cargo build --release --locked --package torchup --target-dir target' \
        bash "$work" </dev/null 2>&1
    status=$?
    kill "$watcher"
    wait "$watcher" 2>/dev/null
    [ "$status" = 0 ] || fail build
    { mkdir "$work/bin" && mv "$work/target/release/torchup" "$work/bin/"; } 2>&1 || fail write
    adopt "$work/bin"
}
