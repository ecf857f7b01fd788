#!/usr/bin/env bash
# The .deb names what weft links, includes and opens, and works where it is unpacked.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"
command -v dpkg-shlibdeps >/dev/null || { echo "built without the tools of dpkg" && exit 77; }

quietly cpack --config "$build/CPackConfig.cmake" -B "$scratch"
package=(weft_"$(setting CMAKE_PROJECT_VERSION)"_*.deb)
dpkg-deb --extract "${package[0]}" root
field() { quietly dpkg-deb --field "${package[0]}" "$1"; }

field Depends
said libc6 libjansson libpcre2 libutf8proc libxxhash libdlpack-dev
! grep -E 'mpi|cuda|nvrtc|nccl|llvm-[0-9]+-dev' output || fail "These are not needed to run."
! has LLVM || said libllvm19
! has CURL || said libcurl libnettle
! has MPI || { field Recommends && said mpi; }
! has CUDA || { field Suggests && said libcuda1 nvrtc libnccl2; }

quietly dpkg-deb --contents "${package[0]}"
! grep -v ' root/root ' output || fail "Root must own every file."
said /usr/include/weft/weft.h /pkgconfig/weft.pc /cmake/weft/weft-config.cmake

hide_trees
demo_job root/usr reference >/dev/null
