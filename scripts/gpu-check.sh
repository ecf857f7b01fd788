#!/usr/bin/env bash
# Checks the CUDA back end on a real card, and times it beside PyTorch. See docs/gpu-check.md.
set -euo pipefail

usage() {
    cat <<'TEXT'
Usage: scripts/gpu-check.sh [--simulate] [--only STEP,...] [--out FOLDER]
Run it in a built checkout, or in a bundle from scripts/gpu-bundle.sh.
  --simulate    rehearse every step under the GPU simulator, with tiny shapes
  --only STEPS  some of ptx-cases, hopper, tests, memcheck, racecheck and timings
  --out FOLDER  where the logs go (default: a new temporary folder)
PYTHON names an interpreter that has PyTorch (default: python3).
TEXT
}

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build
python=${PYTHON:-python3}
simulate=false
out=
steps=ptx-cases,hopper,tests,memcheck,racecheck,timings
only=$steps
while (($#)); do
    case $1 in
    --simulate) simulate=true ;;
    --out | --only)
        (($# > 1)) || { usage >&2 && exit 2; }
        declare "${1#--}=$2"
        shift
        ;;
    --help) usage && exit 0 ;;
    *) usage >&2 && exit 2 ;;
    esac
    shift
done
for name in ${only//,/ }; do
    [[ ,$steps, == *,$name,* ]] || { echo "gpu-check: there is no step $name" >&2 && exit 2; }
done
if [[ ! -x $build/weft ]]; then
    echo "gpu-check: $build/weft is missing: build weft, or use a bundle" >&2
    exit 1
fi
out=${out:-$(mktemp -d -t weft-gpu-check.XXXXXX)}
mkdir -p "$out"
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT

libraries=$build:$build/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
stand_ins=
patience=1
if $simulate; then
    stand_ins=$build/tests/gpusim:
    patience=10
    export WEFT_GPUSIM_ARCH=${WEFT_GPUSIM_ARCH:-90}
fi

# borrow_from_wheels FILE COMPLAINT: if the host lacks a library, PyTorch's wheels may have it.
borrow_from_wheels() {
    [[ $(LD_LIBRARY_PATH=$stand_ins$libraries "$build/weft" doctor) == *"$2"* ]] || return 0
    libraries+=$("$python" - "$1" <<'PYTHON' || true
import pathlib, sys
for entry in sys.path:
    for file in pathlib.Path(entry).glob(f"nvidia/*/lib/{sys.argv[1]}"):
        print(f":{file.parent}", end="")
PYTHON
    )
}
borrow_from_wheels libnvrtc.so.13 "cannot load NVRTC"
borrow_from_wheels libnccl.so.2 "need NCCL"

export LD_LIBRARY_PATH=$stand_ins$libraries
export WEFT_CACHE_DIR=$cache WEFT_TEST_DEVICE=cuda
export WEFT_TEST_SOURCE_DIR=$root WEFT_TEST_COMMAND=$build/weft

summary=()
failed=false

is_wanted() {
    [[ ,doctor,$only, == *,$1,* ]]
}

# step NAME SECONDS COMMAND...: the limits of all steps add up to less than ten minutes.
step() {
    is_wanted "$1" || return 0
    local name=$1 seconds=$(($2 * patience)) start=$SECONDS status=0 verdict=passed
    shift 2
    echo "== $name"
    timeout --kill-after=3 "$seconds" "$@" 2>&1 | tee "$out/$name.log" || status=$?
    if ((status == 124 || status == 137)); then
        verdict="FAILED: ran out of time"
    elif ((status != 0)); then
        verdict=FAILED
    fi
    ((status == 0)) || failed=true
    summary+=("$(printf '%-12s %4d s  %s' "$name" $((SECONDS - start)) "$verdict")")
}

skip() {
    is_wanted "$1" || return 0
    summary+=("$(printf '%-12s         SKIPPED: %s' "$1" "$2")")
}

# Prints a suite's verdict and the rows that it skipped, or the end of its log if it failed.
run_suite() {
    local name log
    name=$(basename "$1" _test)
    log=$out/suite-$name.log
    if "$1" >"$log" 2>&1; then
        echo "$name: $(grep -c '^\[ *OK \]' "$log") passed"
        sed -n '/test(s), listed below/d; s/^\[ *SKIPPED *\]/    skipped:/p' "$log" | sort -u
    else
        echo "$name: FAILED"
        tail -n 30 "$log"
        return 1
    fi
}
export -f run_suite
export out

# suites_step NAME SECONDS FIND_TEST...: runs the suites whose files pass, several at a time.
suites_step() {
    local jobs=$(($(nproc) < 12 ? $(nproc) : 12))
    find "$build/tests" -maxdepth 1 -name '*_test' "${@:3}" -print0 | sort -z >"$cache/suites"
    if is_wanted "$1" && [[ ! -s $cache/suites ]]; then
        summary+=("$(printf '%-12s         FAILED: its suites have not been built' "$1")")
        failed=true
        return
    fi
    # shellcheck disable=SC2016
    step "$1" "$2" xargs -0 -a "$cache/suites" -n 1 -P "$jobs" bash -c 'run_suite "$1"' suite
}

step doctor 15 "$build/weft" doctor
gpus=$(grep -c 'GPU [0-9]*:' "$out/doctor.log" || true)
if ((gpus == 0)); then
    echo "gpu-check: weft finds no usable GPU; --simulate rehearses without one" >&2
    exit 1
fi
# Every row sets NCCL up anew, so rows for more than two ranks would not fit the time.
export WEFT_TEST_MAX_RANKS=${WEFT_TEST_MAX_RANKS:-$((gpus < 2 ? gpus : 2))}

step ptx-cases 20 "$build/tests/gpusim/ptx_runner" "$root"/tests/fixtures/ptx/*/

# The tests are of the newest kernels, whether or not they would win. The timings choose their own.
export WEFT_CUDA_KERNELS=${WEFT_CUDA_KERNELS:-newest}
# The suites that only compile say nothing new on a card.
suites_step hopper 60 -name 'cuda_hopper_*' ! -name '*ptxas*'
suites_step tests 170 ! -name 'cuda_hopper_*' ! -name '*ptxas*' \
    \( -name 'cuda_*' -o -name 'ops_*' -o -name 'devices_*' -o -name 'compiled_*' \)

sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer || true)
for tool in memcheck racecheck; do
    if $simulate; then
        # The simulator makes both checks on every run.
        step $tool 40 "$build/tests/cuda_sample_test"
    elif [[ $sanitizer ]]; then
        step $tool 40 "$sanitizer" --tool $tool --error-exitcode 1 "$build/tests/cuda_sample_test"
    else
        skip $tool "compute-sanitizer is not installed"
    fi
done

environment=(LD_LIBRARY_PATH="$libraries")
timings=("$root/bench/gpu_timings.py" "$build/libweft.so" --json "$out/timings.json")
if $simulate; then
    # PyTorch cannot start on the stand-in NCCL, so the benchmark loads the stand-in driver itself.
    # PyTorch's own NVRTC may also write PTX that is too new for that driver.
    timings+=(--simulator "$build/tests/gpusim/libcuda.so.1")
    environment+=(LD_PRELOAD=libnvrtc.so.13)
fi
step timings 230 env "${environment[@]}" "$python" -B "${timings[@]}"

echo "== summary (logs are in $out)"
printf '%s\n' "${summary[@]}"
if ((WEFT_TEST_MAX_RANKS < 2)); then
    echo "With one GPU, the rows for several ranks were skipped, so NCCL was not tested."
fi
if $simulate; then
    echo "Simulated: nothing here ran on a GPU."
fi
! $failed
