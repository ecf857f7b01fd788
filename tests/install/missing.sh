#!/usr/bin/env bash
# Configuring without a dependency names its package, and the option that does without it.
# shellcheck source=tests/install/common.sh
. "$(dirname "$0")/common.sh"
configure=(cmake -S "$source" -B tree)

mkdir nothing
PKG_CONFIG_LIBDIR=$scratch/nothing PKG_CONFIG_PATH='' CMAKE_PREFIX_PATH='' \
  refused "${configure[@]}" -DWEFT_LLVM_CONFIG="$scratch/nothing/llvm-config" \
  -DCMAKE_FIND_ROOT_PATH="$scratch/nothing" -DCMAKE_FIND_ROOT_PATH_MODE_INCLUDE=ONLY
said libjansson-dev libpcre2-dev libutf8proc-dev libxxhash-dev libdlpack-dev \
  "install libcurl4-openssl-dev, or configure with -DWEFT_WITH_CURL=OFF" \
  "install libcmocka-dev, or configure with -DWEFT_BUILD_TESTS=OFF" \
  "llvm-19-dev and clang-19" -DWEFT_WITH_LLVM=OFF

# The same folder configures once the advice is taken. CUDA and MPI are left out with a note.
quietly "${configure[@]}" -DWEFT_WITH_LLVM=OFF -DWEFT_WITH_CURL=OFF -DWEFT_BUILD_TESTS=OFF \
  -DWEFT_DLPACK_INCLUDE_DIR="$(setting WEFT_DLPACK_INCLUDE_DIR)" -DCMAKE_DISABLE_FIND_PACKAGE_MPI=ON
said "without the CUDA back end: install the CUDA 13 toolkit" "install libopenmpi-dev"
