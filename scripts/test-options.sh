#!/usr/bin/env bash
# Usage: scripts/test-options.sh [CTEST_OPTION...]
# Builds and tests weft without each of its optional parts in turn.
set -euo pipefail
cd "$(dirname "$0")/.."

failed=()
for part in llvm cuda mpi curl; do
  scripts/test.sh --without "$part" "$@" || failed+=("$part")
done
((${#failed[@]} == 0)) || { echo "Failed without: ${failed[*]}" >&2 && exit 1; }
echo "Passed without each of LLVM, CUDA, MPI and libcurl." >&2
