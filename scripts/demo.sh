#!/usr/bin/env bash
# Usage: scripts/demo.sh [PROMPT]
# Installs missing packages, builds weft, and generates text on two ranks with a trace. Then runs a
# small model with sinks, an indexer and experts on four ranks, and shows what each pass did to it.
set -euo pipefail
cd "$(dirname "$0")/.."

prompt=${1:-The three most important ideas in computer science are}
trace=build/demo-trace.json

scripts/install-packages.sh
scripts/build.sh build weft_command

cards=$({ nvidia-smi --list-gpus 2>/dev/null || true; } | grep -c '^GPU ' || true)

# Each rank on CUDA needs a card. With too few, the ranks are CPU threads.
device_for() {
  if ((cards < $1)); then echo cpu; else echo auto; fi
}

options=(--device "$(device_for 2)" --cp 2 --strict --trace "$trace")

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

dumps=build/demo-passes
rm -rf "$dumps"
printf '\nGenerating with examples/sink-sparse-moe.json on four ranks. It has RANDOM WEIGHTS,\n' >&2
echo "so the token ids below mean nothing." >&2
build/weft generate examples/sink-sparse-moe.json --random-weights 1 --ids "$(seq -s, 1 100)" \
  --max-new-tokens 16 --device "$(device_for 4)" --cp 4 --strict --dump-ir "$dumps" \
  --trace build/demo-sparse-trace.json
printf '\nWhat each pass did to its prefill graph:\n'
scripts/show-passes.sh "$dumps"
printf '\nThe graphs are in %s, and the trace in build/demo-sparse-trace.json.\n' "$dumps" >&2
