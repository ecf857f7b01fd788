#!/usr/bin/env bash
# An installed tree, moved elsewhere, runs the demo's job: by its command, and by a program that
# finds it with pkg-config or with CMake.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"

quietly cmake --install "$build" --prefix "$scratch/first"
prefix=$scratch/moved
mv first "$prefix"
lib=$prefix/$(setting CMAKE_INSTALL_LIBDIR)
version=$(setting CMAKE_PROJECT_VERSION)
major=${version%%.*}

quietly readelf -d "$lib/libweft.so.$version"
said "soname: [libweft.so.$major]"
quietly ldd "$prefix/bin/weft"
said "libweft.so.$major => $prefix/"
{ readelf -d "$prefix/bin/weft" "$lib/libweft.so" && cat "$lib"/{pkgconfig,cmake/weft}/*; } >paths
! grep -F -e "$source/" -e "$build" -e "$scratch/first" paths || fail "These paths will not last."
[[ -s $prefix/share/doc/weft/docs/../examples/graph.c ]] || fail "The manual's links are broken."

hide_trees
device=reference
! has LLVM || device=cpu
ids=$(demo_job "$prefix" "$device")

# The parts that are opened at run time, and the CUDA kernels' sources.
if has MPI; then
  quietly "${start[@]}" "$prefix/bin/weft" doctor
  ! grep '^mpi .*not available' output || fail "The installed library cannot open MPI."
fi
if has CUDA; then
  echo '{"format": "weft-graph/1", "inputs": [{"name": "x", "dtype": "f32", "shape": [4, 8]}],
    "nodes": [{"op": "add", "inputs": {"a": "x", "b": "x"}, "outputs": {"y": "y"}}],
    "outputs": ["y"]}' >graph.json
  quietly "${start[@]}" "$prefix/bin/weft" compile graph.json --target sm_90a --json
  said '"kernels": 1'
fi

export PKG_CONFIG_PATH=$lib/pkgconfig
pkg-config --exact-version="$version" weft || fail "pkg-config does not know weft $version."
read -ra flags < <(pkg-config --cflags --libs weft)
"$CC" -std=c11 "${strict[@]}" "$here/consumer/demo_job.c" "${flags[@]}" "-Wl,-rpath,$lib" -o by_flags
generates "$ids" ./by_flags "$prefix" "$device"

configure=(cmake -S "$here/consumer" -B consumer -DCMAKE_PREFIX_PATH="$prefix")
for other in $((major - 1)).1 $((major + 1)).0; do
  refused "${configure[@]}" -DWANTED_VERSION="$other"
  said "compatible with requested version"
done
quietly "${configure[@]}" -DWANTED_VERSION="$major"
quietly cmake --build consumer
generates "$ids" consumer/demo_job "$prefix" "$device"
