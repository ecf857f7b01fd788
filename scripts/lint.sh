#!/usr/bin/env bash
# Runs the formatters in check mode, the linters and the include rules over the whole tree.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/install-packages.sh clang-format-19 clang-tidy-19 shellcheck python3-venv
scripts/build.sh build all
if [[ ! -x build/venv/bin/mypy ]]; then
  python3 -m venv build/venv
  build/venv/bin/pip install --quiet --disable-pip-version-check -r scripts/requirements.txt
fi

files() { git ls-files -z --cached --others --exclude-standard "$@"; }

scripts/check-includes.sh
files '*.c' '*.h' '*.cu' '*.cuh' | xargs -0 clang-format-19 --dry-run --Werror
files '*.sh' .ci/run | xargs -0 shellcheck
files '*.py' | xargs -0 build/venv/bin/ruff check --quiet
files '*.py' | xargs -0 build/venv/bin/ruff format --check --quiet
files '*.py' | xargs -0 build/venv/bin/mypy --no-error-summary
files '*.c' | xargs -0 -P "$(nproc)" -n 8 clang-tidy-19 -p build --quiet 2>&1 |
  { grep -vE 'warnings? generated|Processing file' || true; }
echo "Lint passed." >&2
