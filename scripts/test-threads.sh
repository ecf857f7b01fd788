#!/usr/bin/env bash
# Usage: scripts/test-threads.sh [--all] [CTEST_OPTION...]
# Runs suites whose ranks are threads under ThreadSanitizer: a sample, or with --all many more.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=build-threads
# Each suite runs on the cpu, and the lighter ones also on the reference and the simulator.
suites=(embedding_{cancel,context,threads} devices_{modes,queues,ranks})
on_reference='embedding_(context|threads)|devices_(queues|ranks)'
on_cuda='embedding_context|devices_ranks'
if [[ ${1:-} == --all ]]; then
  suites+=(devices_{autograd,cache,exchange,expert_draws,models,profile,rollback}
    devices_{sparse_cache,timeout,training,vocabulary})
  on_reference+='|embedding_cancel|devices_(autograd|exchange|modes|timeout)'
  on_cuda+='|embedding_(cancel|threads)|devices_(exchange|queues|timeout)'
  shift
fi

scripts/install-packages.sh lld-19 util-linux
scripts/build.sh build all
scripts/build.sh "$folder" weft_testing -DWEFT_SANITIZE_THREADS=ON -DCMAKE_BUILD_TYPE=Debug \
  -DCMAKE_C_FLAGS_DEBUG=-O0
cmake --build "$folder" --parallel "$(nproc)" --target "${suites[@]/%/_test}" | tail -n 60 |
  { grep -v '^\[' || true; } >&2

# Neither kernels nor the simulator are instrumented, so those of the ordinary build serve.
[[ ! -d build/tests/kernel-cache ]] || cp -au build/tests/kernel-cache "$folder/tests"
export LD_LIBRARY_PATH=$PWD/build/tests/gpusim${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

# An older sanitizer cannot start with addresses as random as new kernels make them.
launcher=(setarch -R)
"${launcher[@]}" true 2>/dev/null || launcher=()
names=${suites[*]}
"${launcher[@]}" ctest --test-dir "$folder" --parallel "$(nproc)" --output-on-failure \
  --no-tests=error -R "^((${names// /|})_cpu|($on_reference)_reference|($on_cuda)_cuda)$" "$@"
