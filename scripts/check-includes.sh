#!/usr/bin/env bash
# Checks that each layer includes only what lies below it. docs/architecture.md gives the reasons.
set -euo pipefail
cd "$(dirname "$0")/.."

failed=0
# Usage: allow FOLDER PATTERN. A quoted include that names a folder must match the pattern.
allow() {
  local found
  found=$(grep -rnE '^\s*#\s*include ("[^"]*/|<(base|graph|passes|kernels_src|codegen|runtime|models|tests)/)' "$1" |
    grep -vE "include \"($2)" || true)
  [[ -z $found ]] || { printf '%s\n' "$found" && failed=1; }
}

allow include '$^'
allow base 'base/'
allow graph 'base/|graph/|generated/'
allow passes 'base/|graph/|passes/'
allow kernels_src 'kernels_src/'
allow codegen 'base/|graph/|codegen/|generated/|kernels_src/[a-z]+/[a-z_]*args\.h'
allow runtime 'base/|graph/|passes/|codegen/|runtime/|kernels_src/[a-z]+/[a-z_]*args\.h'
allow models 'base/|models/|runtime/(state|consensus|forecast)\.h'
allow cli 'base/(json_screen|limits|signature)\.h'
allow examples '$^'
# The simulator judges the kernels, so it shares no code with weft.
allow tests/gpusim "($(find tests/gpusim -mindepth 1 -maxdepth 1 -type d -printf '%f|')tests/gpusim)/"

((failed == 0)) || { echo "These includes break the layering." >&2 && exit 1; }
