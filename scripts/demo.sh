#!/usr/bin/env bash
# Usage: scripts/demo.sh [PROMPT]
# Installs missing packages, builds weft, and generates text on two ranks with a trace.
set -euo pipefail
cd "$(dirname "$0")/.."

prompt=${1:-The three most important ideas in computer science are}
trace=build/demo-trace.json

scripts/install-packages.sh
scripts/build.sh build weft_command

# Two ranks on CUDA need two cards. With fewer, the ranks are CPU threads.
cards=$({ nvidia-smi --list-gpus 2>/dev/null || true; } | grep -c '^GPU ' || true)
device=cpu
((cards < 2)) || device=auto
options=(--device "$device" --cp 2 --strict --trace "$trace")

model=""
for candidate in HuggingFaceTB/SmolLM2-135M-Instruct openai-community/gpt2; do
  if build/weft describe "$candidate" >/dev/null; then
    model=$candidate
    break
  fi
  echo "Could not get $candidate." >&2
done

if [[ -n $model ]]; then
  echo "Generating with $model on two ranks" >&2
  printf '\n%s' "$prompt"
  build/weft generate "$model" --prompt "$prompt" --max-new-tokens 64 --repetition-penalty 1.1 \
    "${options[@]}"
else
  echo "No model can be downloaded. Running examples/tiny-llama.json with RANDOM WEIGHTS instead," >&2
  echo "so the token ids below mean nothing." >&2
  build/weft generate examples/tiny-llama.json --random-weights 1 --ids 1,2,3,4,5,6,7 \
    --max-new-tokens 16 --ignore-eos "${options[@]}"
fi
printf '\nThe trace is in %s. Open it with Perfetto or chrome://tracing.\n' "$trace" >&2
