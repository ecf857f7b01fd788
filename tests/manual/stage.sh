#!/usr/bin/env bash
# Usage: tests/manual/stage.sh SCRIPT
# Runs commands from the manual in the current folder, among stand-ins for what they name. One tiny
# model plays every model, the simulator plays the GPU, and a launcher's ranks are threads.
set -euo pipefail
source=$WEFT_TEST_SOURCE_DIR build=$(dirname "$WEFT_TEST_COMMAND")

export HF_HUB_OFFLINE=1 HF_HUB_CACHE=$PWD/hub PATH=$PWD/build:$PATH

launch() {
  while [[ $1 != weft ]]; do shift; done
  if [[ $* == *'--device cuda'* ]]; then LD_LIBRARY_PATH=$build/tests/gpusim "$@"; else "$@"; fi
}
mpirun() { launch "$@"; }
srun() { launch "$@"; }

write_texts() {
  seq -s ' ' 2000 >book.txt
  seq -s ' ' 40 >long.txt
  for _ in 1 2 3 4 5; do printf '{"text": "%s"}\n' "$(<book.txt)"; done >articles.jsonl
  head -n 1 articles.jsonl >notes.jsonl
  echo '{"question": "One and one?", "reply": "Two."}' >chats.jsonl
  printf 'A paragraph.\n\nAnother.\n' | gzip >corpus.txt.gz
}

write_model() {
  mkdir untrained
  cp "$source/examples/byte-tokenizer.json" untrained/tokenizer.json
  cat >untrained/config.json <<'JSON'
{"model_type": "llama", "vocab_size": 256, "hidden_size": 16, "intermediate_size": 16,
 "num_hidden_layers": 1, "num_attention_heads": 1, "max_position_embeddings": 16384, "eos_token_id": 0}
JSON
  weft pack untrained --input book.txt --seq-len 64 --output PREFIX
  weft train untrained --random-weights 1 --data PREFIX --steps 1 --out MODEL
  local id commit=0123456789012345678901234567890123456789
  for id in HuggingFaceTB--SmolLM2-135M-Instruct openai-community--gpt2; do
    mkdir -p "hub/models--$id/"{refs,snapshots}
    printf %s $commit >"hub/models--$id/refs/main"
    cp -rL MODEL/ "hub/models--$id/snapshots/$commit"
  done
}

# The demo finds everything installed and built.
write_scripts() {
  mkdir scripts
  cp "$source"/scripts/{demo,show-passes}.sh scripts/
  ln -s /bin/true scripts/install-packages.sh
  ln -s /bin/true scripts/build.sh
}

if [[ ! -d build ]]; then
  mkdir build
  write_scripts
  ln -s "$build/weft" "$build/tests" build/
  ln -s "$source/examples" "$source/tests" .
  { write_texts && write_model; } >stage.log 2>&1 || { cat stage.log >&2 && exit 1; }
fi
# shellcheck source=/dev/null
source "$1"
