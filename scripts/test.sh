#!/usr/bin/env bash
# Usage: scripts/test.sh [--sanitize | --without llvm|cuda|mpi|curl] [CTEST_OPTION...]
# Installs missing packages, builds, and runs the suites. With CI set, a skipped test is a failure,
# unless it needs the part that --without leaves out, or the rights to make network namespaces.
set -euo pipefail
cd "$(dirname "$0")/.."

declare -A excuses=([llvm]='cpu back end' [cuda]='cuda back end' [mpi]='use of Open MPI'
  [curl]='use of libcurl')
folder=build options=() excuse=''
if [[ ${1:-} == --sanitize ]]; then
  folder=build-sanitize options=(-DWEFT_SANITIZE=ON -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS_DEBUG=-Og)
  shift
elif [[ ${1:-} == --without ]]; then
  [[ ${2:-} && ${excuses[$2]:-} ]] || { echo "Choose llvm, cuda, mpi or curl." >&2 && exit 2; }
  folder=build-without-$2 options=("-DWEFT_WITH_${2^^}=OFF") excuse=${excuses[$2]}
  shift 2
  # Kernels do not depend on how the host code was built.
  mkdir -p "$folder/tests"
  [[ ! -d build/tests/kernel-cache ]] || cp -au build/tests/kernel-cache "$folder/tests"
fi

scripts/install-packages.sh lld-19 locales iproute2 util-linux hostname git file
scripts/build.sh "$folder" all "${options[@]}"
# One more than the cores, because some suites mostly wait.
ctest --test-dir "$folder" --parallel "$(($(nproc) + 1))" --output-on-failure --no-tests=error "$@"

log=$folder/Testing/Temporary/LastTest.log
sed -n 's/^no rights to make network namespaces/Skipped processes_hosts: &/p' "$log" >&2
# cmocka names a skipped test after the test's own output, and again in its summary.
skips=$(awk -v excuse="built without the $excuse" '
  /^\[ RUN / { unexcused = 1 }
  $0 == excuse { unexcused = 0; next }
  /^built without the / || (/^\[  SKIPPED \]/ && unexcused) { print }
  /^\[(  SKIPPED |=+)\]/ { unexcused = 0 }' "$log" | sort -u)
if [[ -n $skips ]]; then
  printf 'Skipped:\n%s\n' "$skips" >&2
  [[ -z ${CI:-} ]] || { echo "In CI nothing may be skipped." >&2 && exit 1; }
fi
