# shellcheck shell=bash
# Sourced by test.sh, after rust.sh. Runs the Rust tests in stages, and keeps count of what has passed and what was skipped.
#
# An ignored test belongs to the stage that names its reason, as in #[ignore = "needs Docker"], so a test can be
# renamed freely. The counts are kept in files, because a stage may run in the background.

stage() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# Hides what cargo prints for the crates that have none of the chosen tests.
cargo_test() {
    cargo test --quiet --locked --tests -- --format pretty "$@" |
        { grep --line-buffered -vE '^$|^running 0 tests|^test result: ok\. 0 passed' || true; }
}

# start_counting FOLDER: builds the tests, and lists the ignored ones with their reasons.
start_counting() {
    local names
    counts=$1
    mkdir "$counts"
    touch "$counts"/{reasons,handled,passed,skipped-tests,skipped-other}
    cargo_test --list --ignored | sed -n 's/: test$//p' | sort >"$counts/ignored"
    names=$(cat "$counts/ignored")
    [ -n "$names" ] || return 0
    # A list has no reasons. Without --ignored, this runs no test and prints the reason for each.
    # shellcheck disable=SC2086
    cargo_test --exact $names | sed -n 's/^test \([^ ]*\) .*\.\.\. ignored, /\1 /p' >"$counts/reasons"
}

# select_tests REASON...: prints the names of the tests that are ignored for these reasons.
select_tests() {
    local wanted name reason found
    for wanted in "$@"; do
        found=
        while read -r name reason; do
            if [ "$reason" = "$wanted" ]; then
                found=yes
                echo "$name"
            fi
        done <"$counts/reasons"
        [ -n "$found" ] || die "no test has #[ignore = \"$wanted\"]" "give its tests that reason, or remove the stage"
    done
}

# passed_in LOG: prints how many tests passed, over all the crates.
passed_in() {
    awk '/^test result: / { passed += $4 } END { print passed + 0 }' "$1"
}

# run_ordinary_tests ARGUMENT...: runs the tests that are not ignored, as a plain `cargo test` does.
run_ordinary_tests() {
    cargo test --quiet --locked -- "$@" | tee "$counts/ordinary.log"
    passed_in "$counts/ordinary.log" >>"$counts/passed"
}

# run_ignored_tests REASON...
run_ignored_tests() {
    local names log expected passed
    names=$(select_tests "$@")
    log=$(mktemp "$counts/log.XXXXXX")
    # shellcheck disable=SC2086
    cargo_test --ignored --exact $names | tee "$log"
    expected=$(grep -c . <<<"$names")
    passed=$(passed_in "$log")
    [ "$passed" = "$expected" ] || die "$passed tests passed, where $expected were chosen" "see cargo's output above"
    echo "$names" >>"$counts/handled"
    echo "$passed" >>"$counts/passed"
}

# skip_ignored_tests REASON WHY
skip_ignored_tests() {
    local names count
    names=$(select_tests "$1")
    count=$(grep -c . <<<"$names")
    echo "$names" >>"$counts/handled"
    echo "$count with the reason \"$1\": $2" >>"$counts/skipped-tests"
    echo "Skipped $count with the reason \"$1\": $2"
}

# skip_other WHAT_AND_WHY: records a check that is not a Rust test, such as a linter.
skip_other() {
    echo "$1" >>"$counts/skipped-other"
    echo "Skipped $1"
}

# Fails unless each ignored test was run or skipped by exactly one stage, and prints the counts.
finish_counting() {
    local stray twice passed skipped
    stray=$(sort -u "$counts/handled" | comm -13 - "$counts/ignored")
    [ -z "$stray" ] || die "these ignored tests belong to no stage: $stray" "give each a reason that scripts/test.sh names"
    twice=$(sort "$counts/handled" | uniq -d)
    [ -z "$twice" ] || die "these ignored tests belong to two stages: $twice" "name each reason once in scripts/test.sh"

    passed=$(awk '{ sum += $1 } END { print sum + 0 }' "$counts/passed")
    skipped=$(awk '{ sum += $1 } END { print sum + 0 }' "$counts/skipped-tests")
    stage "$passed tests passed, $skipped skipped"
    sed 's/^/Skipped /' "$counts/skipped-tests" "$counts/skipped-other"
}
