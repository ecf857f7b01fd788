#!/usr/bin/env bash
# Builds an archive from which scripts/gpu-check.sh runs on a host without a compiler or a network.
# Usage: scripts/gpu-bundle.sh [ARCHIVE]   (default: build-gpu/weft-gpu.tar.xz)
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=$root/build-gpu
archive=${1:-$build/weft-gpu.tar.xz}
limit_bytes=40000000

fail() {
    echo "gpu-bundle: $*" >&2
    exit 1
}

cmake -S "$root" -B "$build" -DWEFT_WITH_LLVM=OFF -DWEFT_WITH_CURL=OFF -DWEFT_WITH_MPI=OFF \
    -DWEFT_GPUSIM_NATIVE=OFF >/dev/null
cmake --build "$build" --parallel "$(nproc)"
[[ -e $build/tests/gpusim/ptx_runner ]] || fail "the CUDA 13 and NCCL headers were not found"

staging=$(mktemp -d)
trap 'rm -rf "$staging"' EXIT
bundle=$staging/weft-gpu

# The layout is that of a built checkout, so that one script serves both.
mkdir -p "$bundle"/{bench/suite,scripts,tests,build/lib,build/tests/gpusim}
cp "$root"/scripts/gpu-check.sh "$bundle/scripts"
cp "$root"/bench/{gpu_*,fusions,torch_weft}.py "$bundle/bench"
cp "$root"/bench/suite/{__init__,weft_engine}.py "$bundle/bench/suite"
cp -r "$root"/tests/fixtures "$bundle/tests"
cp -r "$root"/examples "$bundle"
cp -P "$build"/weft "$build"/libweft.so* "$bundle/build"
cp -P "$build"/tests/gpusim/{ptx_runner,lib*.so*} "$bundle/build/tests/gpusim"
for suite in "$build"/tests/{cuda,ops,devices,compiled}_*_test; do
    [[ ! -e $suite || $suite == *ptxas_test ]] || cp "$suite" "$bundle/build/tests"
done
[[ ! -e $build/tests/libnvtx_tool.so ]] || cp "$build/tests/libnvtx_tool.so" "$bundle/build/tests"

mapfile -t programs < <(find "$bundle/build" -type f)
strip "${programs[@]}"

# The C library must be the host's own, and so at least as new as this machine's.
LD_LIBRARY_PATH=$bundle/build ldd "${programs[@]}" |
    awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|rt|pthread|weft|cuda|nccl)\.so/ { print $3 }' |
    sort -u | xargs -r cp -L -t "$bundle/build/lib"

# Each suite has its own copy of the library, which only a long window finds again.
tar -C "$staging" -cf - weft-gpu | xz --lzma2=preset=2,dict=16MiB >"$archive"
size=$(stat -c %s "$archive")
((size < limit_bytes)) || fail "the archive has $size bytes, and the limit is $limit_bytes"
echo "$archive: $((size / 1000000)) MB. On the GPU's host, run:"
echo "  tar xf $(basename "$archive") && weft-gpu/scripts/gpu-check.sh"
