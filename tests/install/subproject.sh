#!/usr/bin/env bash
# A program gets weft by FetchContent, without any optional part, and is installed with it. Both run
# the demo's job once their sources and build are gone, and weft says what it lacks.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"

# A repository of the working tree, so that changes are tested before they are committed.
export GIT_CONFIG_GLOBAL=/dev/null
git init --quiet --bare --initial-branch=main weft.git
snapshot=(git -C "$source" --git-dir="$scratch/weft.git" --work-tree=.)
"${snapshot[@]}" add -- . :!tests/fixtures
"${snapshot[@]}" -c user.name=test -c user.email= commit --quiet --message snapshot

prefix=$scratch/prefix
CFLAGS='' CMAKE_BUILD_TYPE='' quietly cmake -S "$here/consumer" -B tree \
  -DREPOSITORY="file://$scratch/weft.git" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
  -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib -DCMAKE_INSTALL_RPATH="$prefix/lib" \
  -DWEFT_DLPACK_INCLUDE_DIR="$(setting WEFT_DLPACK_INCLUDE_DIR)" -DWEFT_INSTALL=ON \
  -DWEFT_WITH_{LLVM,CUDA,MPI,CURL}=OFF

own_command=$(grep '"command".*demo_job' tree/compile_commands.json)
! grep -E ' -(W|D|U|O|f|std)' <<<"$own_command" || fail "weft's flags reached its parent."
! grep -qF -e -Werror tree/compile_commands.json || fail "A warning would stop the parent's build."
[[ ! -e tree/CPackConfig.cmake ]] || fail "weft took over its parent's packaging."
quietly ctest --test-dir tree --show-only
said "Total Tests: 0"

quietly cmake --build tree --parallel "$(nproc)"
quietly cmake --install tree
rm -rf tree weft.git

ids=$(demo_job "$prefix" reference)
generates "$ids" "$prefix/bin/demo_job" "$prefix" reference

weft=$prefix/bin/weft
! readelf -d "$prefix/lib/libweft.so" | grep -E 'LLVM|curl|nettle' || fail "These are still linked."
job=(generate "$prefix/share/weft/examples/tiny-llama.json" --random-weights 1 --ids 1)
refused "$weft" "${job[@]}"
said "without the cpu back end" -DWEFT_WITH_LLVM=ON reference
refused "$weft" "${job[@]}" --device cuda
said "without the cuda back end" -DWEFT_WITH_CUDA=ON
OMPI_COMM_WORLD_RANK=0 OMPI_COMM_WORLD_SIZE=2 refused "$weft" "${job[@]}" --device reference
said "without MPI" -DWEFT_WITH_MPI=ON
HF_HUB_CACHE=$scratch/hub refused "$weft" describe some/model
said "without libcurl"
