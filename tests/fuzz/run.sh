#!/usr/bin/env bash
# Usage: tests/sandbox.sh tests/fuzz/run.sh BUILD_FOLDER SECONDS TARGET
#
# Runs one fuzzer. Its corpus, its log and its findings stay in BUILD_FOLDER/fuzzing/TARGET/.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
build=$(realpath "$1")
readonly here build seconds=$2 target=$3
readonly work=$build/fuzzing/$target

mkdir -p "$work/corpus"
if [[ -n ${GPU_RUNNER_TEST_SANDBOX:-} ]]; then
  # A fuzzer that finds a way out of its folder must not be able to write there.
  mount --bind "$work" "$work"
  mount -o remount,bind,ro /
  mkdir /run/fuzz
  export TMPDIR=/run/fuzz
fi

cd "$work"
if UBSAN_OPTIONS=print_stacktrace=1 "$build/tests/fuzz/fuzz_$target" -max_total_time="$seconds" \
  -max_len=4096 -timeout=60 -dict="$here/dictionaries/$target" corpus "$here/seeds/$target" \
  >log 2>&1; then
  echo "$target: $(grep -a DONE log)"
else
  grep -av '^#[0-9]' log | tail -n 60
  echo "$target: failed; the input and the log are in $work"
  exit 1
fi
