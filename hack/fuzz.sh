#!/usr/bin/env bash
# Runs the fuzz tests whose names match FUZZ for FUZZ_TIME each, FUZZ_JOBS at once, and prints the last progress line of each.
set -euo pipefail
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
corpus=$(go env GOCACHE)/fuzz/shardkeeper
export work corpus

run() {
  local folder=$1 name=$2 log=$work/$2.log
  # By default a minute goes into shrinking each new input, which leaves a slow test no time to fuzz.
  if (cd "$folder" && "$work/${folder//\//_}" -test.run '^$' -test.fuzz "^$name\$" -test.fuzztime "${FUZZ_TIME:-20m}" \
    -test.fuzzminimizetime 10x -test.parallel 1 -test.fuzzcachedir "$corpus") >"$log" 2>&1; then
    echo "$name: $(grep execs: "$log" | tail -n 1)"
  else
    tail -n 40 "$log"
    return 1
  fi
}
export -f run

git grep --only-matching '^func Fuzz[A-Za-z]*' -- '*_test.go' | sed 's|/[^/]*:func | |' | grep -- "${FUZZ:-.}" >"$work/tests"
for folder in $(cut -d ' ' -f 1 "$work/tests" | uniq); do
  # go test -fuzz would instrument OPA and CEL too. That is several times slower, and steers the fuzzer toward their code.
  go test -vet=off -c -gcflags="$(go list -m)/...=-d=libfuzzer" -o "$work/${folder//\//_}" "./$folder"
done
xargs -n 2 -P "${FUZZ_JOBS:-2}" bash -c 'run "$@"' _ <"$work/tests"
