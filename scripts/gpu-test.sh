#!/usr/bin/env bash
# The tests that need an NVIDIA GPU: a new venv passes every check, a second run changes nothing,
# a second venv compiles nothing, and each check fails when its subject is broken.
#
# usage: scripts/gpu-test.sh WORK_DIR [ARGUMENTS OF `torchup up`...]
# The profile must be or extend gh200. TORCHUP names the binary. The venvs are left in WORK_DIR.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
torchup=${TORCHUP:-$root/target/release/torchup}
work=${1:?usage: scripts/gpu-test.sh WORK_DIR [ARGUMENTS OF torchup up...]}
shift
[ $# -gt 0 ] || set -- --track gh200
mkdir -p "$work"
work=$(cd "$work" && pwd)
export XDG_CACHE_HOME=$work/cache
failures=0

# expect DESCRIPTION COMMAND...
expect() {
    if "${@:2}"; then echo "ok: $1"; else echo "FAILED: $1"; failures=$((failures + 1)); fi
}

# holds REPORT PYTHON_EXPRESSION, over the report's `steps` and `checks`
holds() {
    "$work/first/bin/python" -I -c 'import json, sys; sys.exit(not eval(sys.argv[2], json.load(open(sys.argv[1]))))' "$@"
}

step_seconds() {
    "$work/first/bin/python" -I -c 'import json, sys; print(round(sum(s["seconds"] for s in json.load(open(sys.argv[1]))["steps"]), 2))' "$1"
}

# fails CHECK VARIABLE=VALUE...
fails() {
    local status=0
    env "${@:2}" "$torchup" verify --venv "$work/first" --only "$1" >"$work/fault.log" 2>&1 || status=$?
    grep "^  FAIL  $1 " "$work/fault.log" && [ "$status" = 1 ]
}

"$torchup" up --venv "$work/first" --json "$@" >"$work/first.json"
expect "every check passes" holds "$work/first.json" 'len(checks) >= 8 and all(c["status"] == "pass" for c in checks)'

"$torchup" up --venv "$work/first" --json "$@" >"$work/again.json"
expect "a second run changes nothing" holds "$work/again.json" 'all(s["status"] == "unchanged" for s in steps)'

"$torchup" up --venv "$work/second" --json --no-verify "$@" >"$work/second.json"
first=$(step_seconds "$work/first.json")
second=$(step_seconds "$work/second.json")
echo "first venv $first s, second venv $second s, ratio $(awk "BEGIN { printf \"%.1f\", $first / $second }")"
expect "a second venv compiles nothing" holds "$work/second.json" 'any("cached wheel" in s.get("result", "") for s in steps)'

faults=PYTHONPATH=$root/tests/fixtures/faults
expect "a hidden GPU fails" fails device CUDA_VISIBLE_DEVICES=
expect "train does not fall back to the CPU" fails train CUDA_VISIBLE_DEVICES=
expect "disabled compilation fails" fails compile TORCHDYNAMO_DISABLE=1
for pair in bf16:wrong_matmul matmul:wrong_matmul varlen_attn:leaking_attention grouped_mm:wrong_gradient \
    grouped_gemm:wrong_extension grouped_gemm:broken_extension train:nan_loss train:idle_optimiser; do
    expect "${pair#*:} fails ${pair%:*}" fails "${pair%:*}" "$faults" "FAULT=${pair#*:}"
done

echo "$failures failed"
[ "$failures" = 0 ]
