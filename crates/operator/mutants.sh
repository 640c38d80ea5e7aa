#!/usr/bin/env bash
# Takes one safeguard at a time out of a copy of the tree, and requires the simulation to report a broken promise.
set -euo pipefail
cd "$(dirname "$0")/../.."

# The copy has a target folder of its own, so that no mutant can ever be taken for the real build.
scratch=$(realpath -m "${CARGO_TARGET_DIR:-target}/mutants")
tree=$scratch/tree
log=$scratch/log
rm -rf "$tree"
mkdir -p "$tree"
cp -R Cargo.toml Cargo.lock config crates e2e "$tree"
cd "$tree"

die() {
  echo "mutants: $1 (see $log)" >&2
  exit 1
}

simulate() {
  CARGO_TARGET_DIR=$scratch/target ${CARGO:-cargo} test -p serin-simulation --no-run >"$log" 2>&1 ||
    die "$1 does not compile"
  tests=$(grep -o "$scratch/target/debug/deps/serin_simulation-[0-9a-f]*" "$log")
  "$tests" >"$log" 2>&1
}

# Its name, the file, the text to replace, what replaces it, and the promise that must then be broken.
mutant() {
  local name=$1 file=$2 old=$3 new=$4 promise=$5 source breach
  source=$(<"$file")
  [[ $source == *"$old"* && $source != *"$old"*"$old"* ]] || die "$name: $file must have \`$old\` exactly once"
  printf '%s\n' "${source/"$old"/"$new"}" >"$file"
  ! simulate "$name" || die "$name: the mutant survived"
  breach=$(grep -m1 -o "BREACH .*($promise)" "$log") || die "$name: tests failed, but not for a breach of $promise"
  echo "without $name, $(grep -c '^test .*[.] FAILED' "$log") tests fail: ${breach#BREACH }"
  printf '%s\n' "$source" >"$file"
}

simulate "the tree" || die "the simulation fails with no mutant"

mutant "the drain" crates/release/src/shared/traffic.rs \
  '(since, draft.lag.drain,' '(since, std::time::Duration::ZERO,' P1

mutant "the status guard" crates/operator/src/reconcile/mod.rs \
  ', "resourceVersion": version.as_str()' '' P5

mutant "the revision check" crates/operator/src/reconcile/converge/history.rs \
  'view.describes(target)' 'target.is_object()' P2
