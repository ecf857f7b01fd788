#!/usr/bin/env bash
# Usage: scripts/test-torch.sh [PYTHON]
# Tests examples/weft_torch.py with a Python that has PyTorch, or else with Debian's python3-torch.
set -euo pipefail
cd "$(dirname "$0")/.."

python=${1:-/usr/bin/python3}
(($#)) || scripts/install-packages.sh python3-torch
scripts/build.sh build weft

export PYTHONPATH=examples PYTHONDONTWRITEBYTECODE=1 WEFT_TEST_LIBRARY=build/libweft.so
export WEFT_CACHE_DIR=$PWD/build/tests/kernel-cache WEFT_TEST_DEVICE=${WEFT_TEST_DEVICE:-cpu}
"$python" tests/embedding/torch_test.py
