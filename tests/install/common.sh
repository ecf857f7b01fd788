# shellcheck shell=bash disable=SC2034
# Sourced by each test, whose first argument is the build folder. It moves to a scratch folder.
set -euo pipefail
export LC_ALL=C
unset DESTDIR LD_LIBRARY_PATH CMAKE_C_COMPILER_LAUNCHER

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
source=${here%/tests/install}
build=$(cd "${1:?Give the build folder.}" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

setting() { sed -n "s/^$1:[A-Z]*=//p" "$build/CMakeCache.txt"; }

export CC CMAKE_GENERATOR WEFT_CACHE_DIR=$scratch/kernels
CC=$(setting CMAKE_C_COMPILER)
CMAKE_GENERATOR=$(setting CMAKE_GENERATOR)
strict=(-Wall -Wextra -pedantic -Werror)
headers=(-I"$source/include" -idirafter "$(setting WEFT_DLPACK_INCLUDE_DIR)")
library=(-L"$build" -lweft "-Wl,-rpath,$build")

fail() {
  printf '%s\n' "$@" >&2
  exit 1
}

# Shows the command's output only if it fails.
quietly() {
  "$@" >"$scratch/output" 2>&1 || fail "$(tail -n 60 "$scratch/output")" "Failed: $*"
}

# Usage: said PHRASE... The last command's output has them all, however its lines were wrapped.
said() {
  local output phrase
  output=$(tr -s ' \n' ' ' <"$scratch/output")
  for phrase; do
    [[ $output == *"$phrase"* ]] || fail "Expected \"$phrase\" in:" "$output"
  done
}

refused() {
  ! "$@" >"$scratch/output" 2>&1 || fail "This should have failed: $*"
}

# What installed programs are started through. hide_trees sets it.
start=(env)

# Lets them see neither the source nor the build, where there are the rights to mount over those.
hide_trees() {
  # shellcheck disable=SC2016
  local script='mount -t tmpfs none "$1" && mount -t tmpfs none "$2" && shift 2 && exec "$@"'
  local hidden=(unshare --map-root-user --mount sh -c "$script" sh "$build" "$source")
  if "${hidden[@]}" test -d "$scratch"; then
    start=("${hidden[@]}")
  else
    echo "The source and the build cannot be hidden here."
  fi
}

# Usage: demo_job PREFIX DEVICE
# What scripts/demo.sh runs when it has no network. Prints the ids of the first job.
demo_job() {
  local examples=$1/share/weft/examples generate=("${start[@]}" "$1/bin/weft" generate)
  local options=(--random-weights 1 --max-new-tokens 16 --device "$2" --strict)
  rm -rf trace.json passes
  "${generate[@]}" "$examples/tiny-llama.json" --ids 1,2,3,4,5,6,7 --ignore-eos --cp 2 \
    --trace trace.json "${options[@]}" || fail "The installed command failed."
  grep -q '"rank 1"' trace.json || fail "The trace lacks the second rank."
  quietly "${generate[@]}" "$examples/sink-sparse-moe.json" --ids "$(seq -s, 1 100)" --cp 4 \
    --dump-ir passes "${options[@]}"
  [[ -s passes/plan1-0-input.txt ]] || fail "The passes were not dumped."
}

# Usage: generates IDS PROGRAM PREFIX DEVICE, for a build of consumer/demo_job.c.
generates() {
  local ids
  ids=$("${start[@]}" "$2" "$3/share/weft/examples/tiny-llama.json" "$4" "$2.json")
  [[ $ids == *,* && $ids == "$1" ]] || fail "$2 generated $ids, but the command $1."
  grep -q '"rank 1"' "$2.json" || fail "The trace of $2 lacks the second rank."
}

# Usage: has LLVM|CUDA|MPI|CURL
has() { [[ " $WEFT_TEST_PARTS " == *" $1 "* ]]; }
