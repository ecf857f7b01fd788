#!/usr/bin/env bash
# Usage: scripts/build.sh FOLDER TARGET [CMAKE_OPTION...]
# Configures and builds, and shows the compiler's output only if that fails.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$1 target=$2
shift 2

# A folder that someone configured by hand keeps its generator.
generator=()
[[ -f $folder/CMakeCache.txt ]] || ! command -v ninja >/dev/null || generator=(-G Ninja)

# No step of a build needs minutes of CPU time. A tool that spins is ended, and the log names it.
ulimit -S -t 300 2>/dev/null || true

echo "Building $target in $folder" >&2
mkdir -p "$folder"
if ! { cmake -B "$folder" "${generator[@]}" "$@" &&
  cmake --build "$folder" --target "$target" --parallel "$(nproc)"; } >"$folder/build.log" 2>&1; then
  tail -n 60 "$folder/build.log" >&2
  exit 1
fi
