cmake_minimum_required(VERSION 3.22)
include(cmake/version.cmake)
project(weft VERSION ${version} LANGUAGES C
  DESCRIPTION "Dataflow graph runtime with JIT-compiled kernels")

option(WEFT_WITH_LLVM "Build the CPU back end (needs LLVM 19 and clang 19)" ON)
option(WEFT_WITH_CUDA "Build the CUDA back end if the toolkit's headers are found" ON)
option(WEFT_WITH_MPI "Run processes as ranks if MPI is found" ON)
option(WEFT_WITH_CURL "Download models from the Hugging Face hub" ON)
option(WEFT_BUILD_TESTS "Build the tests and the GPU simulator" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_INSTALL "Build the command, and install it and the library" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_WERROR "Treat warnings as errors" ${PROJECT_IS_TOP_LEVEL})
option(WEFT_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)
option(WEFT_SANITIZE_THREADS "Build with ThreadSanitizer instead" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O2")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla)
add_compile_options($<IF:$<BOOL:${WEFT_WERROR}>,-Werror,-Wno-error>) # Whatever a parent asks for.
add_compile_options(-Wno-missing-field-initializers) # Zero is the default for every member.
add_compile_options(-UNDEBUG) # An assertion marks a bug in weft, and stays on.

include(cmake/dependencies.cmake)
include_directories(SYSTEM ${WEFT_DLPACK_INCLUDE_DIR})
include(cmake/embed.cmake)

# Only targets that link this are sanitized, which keeps the simulator fast.
add_library(weft_sanitize INTERFACE)
if(WEFT_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer -g1)
  target_compile_options(weft_sanitize INTERFACE ${sanitizers})
  target_link_options(weft_sanitize INTERFACE ${sanitizers})
elseif(WEFT_SANITIZE_THREADS)
  target_compile_options(weft_sanitize INTERFACE -fsanitize=thread -g1)
  target_link_options(weft_sanitize INTERFACE -fsanitize=thread)
endif()

# The library is compiled once. Tests link its objects; everything else links the shared library.
file(GLOB sources CONFIGURE_DEPENDS
  base/*.c graph/*.c graph/ops/*.c passes/*.c codegen/*.c runtime/*.c runtime/world/*.c
  runtime/choice/*.c runtime/forecast/*.c models/*.c models/*/*.c)
add_library(weft_objects OBJECT ${sources})
target_include_directories(weft_objects PUBLIC include ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
target_compile_definitions(weft_objects PUBLIC
  WEFT_VERSION="${PROJECT_VERSION}"
  WEFT_WITH_LLVM=$<BOOL:${WEFT_WITH_LLVM}>
  WEFT_WITH_CUDA=$<BOOL:${WEFT_WITH_CUDA}>
  WEFT_WITH_MPI=$<BOOL:${WEFT_WITH_MPI}>
  WEFT_WITH_CURL=$<BOOL:${WEFT_WITH_CURL}>)
target_link_libraries(weft_objects PUBLIC weft_sanitize Threads::Threads m ${CMAKE_DL_LIBS}
  PkgConfig::WEFT_JANSSON PkgConfig::WEFT_PCRE2 PkgConfig::WEFT_UTF8PROC PkgConfig::WEFT_XXHASH)
include(cmake/op_list.cmake)
if(WEFT_WITH_CURL)
  target_link_libraries(weft_objects PUBLIC PkgConfig::WEFT_CURL PkgConfig::WEFT_NETTLE)
endif()
if(WEFT_WITH_LLVM)
  include(cmake/cpu.cmake)
endif()
if(WEFT_WITH_CUDA)
  include(cmake/cuda.cmake)
endif()
if(WEFT_WITH_MPI)
  include(cmake/mpi.cmake)
endif()

add_library(weft SHARED)
add_library(weft::weft ALIAS weft)
target_link_libraries(weft PRIVATE weft_objects)
target_include_directories(weft INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<BUILD_INTERFACE:${WEFT_DLPACK_INCLUDE_DIR}>)
set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
target_link_options(weft PRIVATE -Wl,--version-script=${exports})
set_target_properties(weft PROPERTIES
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINK_DEPENDS ${exports})

if(PROJECT_IS_TOP_LEVEL OR WEFT_INSTALL OR WEFT_BUILD_TESTS)
  add_subdirectory(cli)
endif()
if(WEFT_INSTALL)
  include(cmake/install.cmake)
endif()
if(WEFT_INSTALL AND PROJECT_IS_TOP_LEVEL)
  include(cmake/package.cmake)
endif()

if(WEFT_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()

# The benchmark builds this itself. The target puts it in compile_commands.json, for clang-tidy.
add_library(weft_bench_sources OBJECT EXCLUDE_FROM_ALL bench/suite/limits.c)
