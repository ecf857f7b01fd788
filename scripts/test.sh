#!/usr/bin/env bash
# Usage: scripts/test.sh [--sanitize] [CTEST_OPTION...]
# Installs missing packages, builds, and runs the suites. With CI set, a skipped test is a failure,
# except for the one that needs the rights to make network namespaces.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=build options=()
if [[ ${1:-} == --sanitize ]]; then
  folder=build-sanitize options=(-DWEFT_SANITIZE=ON -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-Og)
  shift
fi

scripts/install-packages.sh mold iproute2 util-linux hostname
scripts/build.sh "$folder" all "${options[@]}"
ctest --test-dir "$folder" --parallel "$(nproc)" --output-on-failure --no-tests=error "$@"

log=$folder/Testing/Temporary/LastTest.log
sed -n 's/^no rights to make network namespaces/Skipped processes_hosts: &/p' "$log" >&2
skips=$(grep -E '^\[  SKIPPED \]|^built without the' "$log" | sort -u || true)
if [[ -n $skips ]]; then
  printf 'Skipped:\n%s\n' "$skips" >&2
  [[ -z ${CI:-} ]] || { echo "In CI nothing may be skipped." >&2 && exit 1; }
fi
