#!/usr/bin/env bash
# Usage: scripts/fuzz.sh [--short | --seconds N] [READER...]
# Fuzzes the readers in turn, all by default, for 600 seconds of CPU time each. --short is a fixed
# number of runs from a fixed seed. docs/safety.md says what to do with a finding.
set -euo pipefail
cd "$(dirname "$0")/.."

# Compiling is most of a short run, and optimising is most of that.
folder=build/fuzz flags="-O1" seconds=600 length=() short=
case ${1-} in
--short) folder=build/fuzz-short flags="-O0" length=(-seed=1 -runs=300) short=1 && shift ;;
--seconds) seconds=$2 && shift 2 ;;
esac
readers=("$@")
(($#)) || readers=(graph description safetensors tokenizer dataset cache)

scripts/install-packages.sh libclang-rt-19-dev procps
scripts/build.sh "$folder" fuzzers -DCMAKE_C_COMPILER=clang-19 -DCMAKE_BUILD_TYPE=None \
  -DCMAKE_C_FLAGS="$flags -fsanitize=fuzzer-no-link" -DWEFT_SANITIZE=ON \
  -DWEFT_WITH_{LLVM,CUDA,MPI,CURL}=OFF

# Each of these fills the folder $1 with seeds, and sets the `sources` whose words are of use.
fixtures=tests/fixtures
seed_graph() {
  split -l 1 tests/fuzz/graphs.jsonl "$1/"
  sources=(graph base/dtype.c)
}
seed_description() {
  for file in "$fixtures"/models/*/{model/config,description}.json examples/{tiny,sink}-*.json; do
    cp "$file" "$1/${file//\//-}"
  done
  sources=(models/architectures models/parts models/description.c)
}
seed_safetensors() {
  cp "$fixtures"/models/{gpt_oss,gpt2}/inputs.safetensors --backup=numbered "$1"
  cp "$fixtures"/caches/mistral.v1 "$1"
  sources=(models/safetensors.c)
}
seed_tokenizer() {
  cp "$fixtures"/tokenizers/*.json examples/byte-tokenizer.json "$1"
  rm "$1/cases.json"
  sources=(models/tokenizer)
}
seed_dataset() {
  for index in "$fixtures"/datasets/*.idx; do
    # Marks at tokens 0 and 3, and no bits flipped.
    { cat "$index" && printf -- ---- && cat "${index%.idx}.bin" &&
      printf -- '----\1\0\0\0\0\0\0\0\17\0\0\0\0\0\0\0----\0\0\0\0\0\0\0\0\0'; } >"$1/${index##*/}"
  done
  sources=(models/data)
}
seed_cache() {
  cp "$fixtures"/caches/{mistral,glm_moe_dsa,gpt_oss_mxfp4}.v1 "$1"
  sources=(models/safetensors.c models/cache)
}

# A file may ask for any amount of memory. That must be an error, which is no finding.
export ASAN_OPTIONS=allocator_may_return_null=1:max_allocation_size_mb=256
export UBSAN_OPTIONS=print_stacktrace=1
[[ ! -w /dev/shm ]] || export TMPDIR=/dev/shm
TMPDIR=$(mktemp -d)
export TMPDIR
trap 'jobs -pr | xargs -r kill; rm -rf "$TMPDIR"' EXIT

# libFuzzer's own limit is on the clock's time, which says little on a busy machine.
stop_in_time() {
  local used
  while used=$(ps -o cputimes= -p "$1"); do
    ((used < seconds)) || kill -USR1 "$1" || true
    sleep 1
  done
}

for reader in "${readers[@]}"; do
  work=$folder/$reader
  rm -rf "$work/seeds" ${short:+"$work/corpus"}
  mkdir -p "$work"/{seeds,corpus}
  "seed_$reader" "$work/seeds"
  grep -rohE '"[A-Za-z_][A-Za-z0-9_/-]*"' "${sources[@]}" | LC_ALL=C sort -u >"$work/words"
  "$folder/tests/fuzz/${reader}_fuzzer" "${length[@]}" -dict="$work/words" -max_len=16384 \
    -timeout=60 -reload=0 -print_final_stats=1 -artifact_prefix="$work/" "$work"/{corpus,seeds} \
    >"$work/log" 2>&1 &
  [[ $short ]] || stop_in_time $!
  if ! wait $!; then
    grep -v '^#[0-9]' "$work/log" | tail -n 80 | cut -c 1-200 >&2
    exit 1
  fi
  awk -v reader="$reader" '$3 == "cov:" { edges = $4 } /number_of_executed_units/ { runs = $2 }
    END { print reader ": " runs " runs, " edges " edges, no finding" }' "$work/log"
done
