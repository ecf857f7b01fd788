# Finds what weft builds with. All that is missing is reported at once, with what to do about it.
# Names start with WEFT_, because a parent project shares the cache and may use the same libraries.
set(missing "")

# Notes that the Debian package is needed, unless the option, if there is one, is turned off.
macro(weft_lacks what package)
  string(APPEND missing "\n  ${what}: install ${package}")
  foreach(option ${ARGN})
    string(APPEND missing ", or configure with -D${option}=OFF")
  endforeach()
endmacro()

# Gives the target PkgConfig::NAME.
macro(weft_find_module name module package)
  pkg_check_modules(${name} QUIET IMPORTED_TARGET ${module})
  if(NOT ${name}_FOUND)
    weft_lacks(${module} ${package} ${ARGN})
  endif()
endmacro()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(PkgConfig QUIET)
if(NOT PKG_CONFIG_FOUND)
  message(FATAL_ERROR "weft finds its libraries with pkg-config: install pkg-config.")
endif()
weft_find_module(WEFT_JANSSON jansson libjansson-dev)
weft_find_module(WEFT_PCRE2 libpcre2-8 libpcre2-dev)
weft_find_module(WEFT_UTF8PROC libutf8proc libutf8proc-dev)
weft_find_module(WEFT_XXHASH libxxhash libxxhash-dev)
find_path(WEFT_DLPACK_INCLUDE_DIR dlpack/dlpack.h)
if(NOT WEFT_DLPACK_INCLUDE_DIR)
  weft_lacks(dlpack/dlpack.h libdlpack-dev)
endif()
if(WEFT_WITH_CURL)
  weft_find_module(WEFT_CURL libcurl libcurl4-openssl-dev WEFT_WITH_CURL)
  weft_find_module(WEFT_NETTLE nettle nettle-dev WEFT_WITH_CURL)
endif()
if(WEFT_BUILD_TESTS)
  weft_find_module(CMOCKA cmocka libcmocka-dev WEFT_BUILD_TESTS)
endif()

if(WEFT_WITH_LLVM)
  find_program(WEFT_LLVM_CONFIG NAMES llvm-config-19 llvm-config)
  set(llvm_facts "")
  if(WEFT_LLVM_CONFIG)
    execute_process(COMMAND ${WEFT_LLVM_CONFIG} --version --bindir --includedir --libdir
      OUTPUT_VARIABLE llvm_facts OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
  set(llvm_version "none")
  if(llvm_facts)
    string(REPLACE "\n" ";" llvm_facts "${llvm_facts}")
    list(POP_FRONT llvm_facts llvm_version llvm_bin llvm_include llvm_lib)
  endif()
  if(llvm_version MATCHES "^19\\.")
    # Bitcode is only readable by the LLVM that wrote it, so all must come from one installation.
    find_program(WEFT_CLANG clang PATHS ${llvm_bin} NO_DEFAULT_PATH)
    find_program(WEFT_LLVM_OPT opt PATHS ${llvm_bin} NO_DEFAULT_PATH)
    find_library(WEFT_LLVM_LIBRARY NAMES LLVM-19 LLVM PATHS ${llvm_lib} NO_DEFAULT_PATH)
  endif()
  if(NOT WEFT_CLANG OR NOT WEFT_LLVM_OPT OR NOT WEFT_LLVM_LIBRARY
     OR NOT EXISTS ${llvm_include}/llvm-c/Core.h)
    unset(WEFT_LLVM_CONFIG CACHE)
    weft_lacks("LLVM 19 with its headers and clang (llvm-config found: ${llvm_version})"
      "llvm-19-dev and clang-19, set WEFT_LLVM_CONFIG to its llvm-config" WEFT_WITH_LLVM)
  endif()
endif()

if(missing)
  message(FATAL_ERROR "weft needs these. The packages are Debian's and Ubuntu's, and "
    "${PROJECT_SOURCE_DIR}/scripts/install-packages.sh installs them all.${missing}")
endif()

# Only CUDA's headers are needed to build: its libraries are opened at run time.
if(WEFT_WITH_CUDA)
  set(cuda_roots ENV CUDA_HOME ENV CUDA_PATH)
  find_path(WEFT_CUDA_INCLUDE_DIR nvrtc.h
    HINTS ${cuda_roots} PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES include)
  find_library(WEFT_NVRTC_LIBRARY nvrtc
    HINTS ${cuda_roots} PATHS /usr/local/cuda /opt/cuda PATH_SUFFIXES lib64 lib)
  find_path(WEFT_NCCL_INCLUDE_DIR nccl.h HINTS ${WEFT_CUDA_INCLUDE_DIR})
  set(cuda_version "")
  if(EXISTS ${WEFT_CUDA_INCLUDE_DIR}/cuda.h)
    file(STRINGS ${WEFT_CUDA_INCLUDE_DIR}/cuda.h cuda_version REGEX "^#define CUDA_VERSION 13")
  endif()
  if(NOT cuda_version MATCHES "13([0-9][0-9])")
    message(STATUS "Building without the CUDA back end: install the CUDA 13 toolkit, "
      "or set CUDA_HOME to it")
    unset(WEFT_CUDA_INCLUDE_DIR CACHE) # An older toolkit must not hide the next one.
    unset(WEFT_NVRTC_LIBRARY CACHE)
    set(WEFT_WITH_CUDA OFF)
  elseif(NOT EXISTS ${WEFT_NCCL_INCLUDE_DIR}/nccl.h)
    message(STATUS "Building without the CUDA back end: install libnccl-dev, "
      "or set WEFT_NCCL_INCLUDE_DIR to the folder of nccl.h")
    set(WEFT_WITH_CUDA OFF)
  else()
    math(EXPR cuda_minor ${CMAKE_MATCH_1})
  endif()
endif()

# The same goes for MPI.
if(WEFT_WITH_MPI)
  set(MPI_DETERMINE_LIBRARY_VERSION ${WEFT_BUILD_TESTS})
  find_package(MPI 3 QUIET COMPONENTS C)
  if(NOT MPI_C_FOUND)
    message(STATUS "Building without processes as ranks: install libopenmpi-dev, "
      "or set MPI_C_COMPILER to the mpicc of another MPI")
    set(WEFT_WITH_MPI OFF)
  endif()
endif()
