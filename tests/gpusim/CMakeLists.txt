# The GPU simulator: see docs/gpusim.md. Nothing here is installed or sanitized.
include(CheckCCompilerFlag)
option(WEFT_GPUSIM_NATIVE "Tune the simulator for the processor that builds it" ON)

add_library(gpusim_common INTERFACE)
target_include_directories(gpusim_common INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(gpusim_common SYSTEM INTERFACE
  ${WEFT_CUDA_INCLUDE_DIR} ${WEFT_NCCL_INCLUDE_DIR})
# Rows of the instruction tables leave out their trailing fields.
target_compile_options(gpusim_common INTERFACE -O2 -Wno-missing-field-initializers)
target_link_libraries(gpusim_common INTERFACE Threads::Threads m ${CMAKE_DL_LIBS})

add_library(gpusim_support STATIC support/formats.c support/util.c)
target_link_libraries(gpusim_support PUBLIC gpusim_common)

# The code that executes kernels. Its lane loops must vectorise, and must round as written.
file(GLOB hot_sources CONFIGURE_DEPENDS isa/*.c machine/*.c)
set(hot_options -O3 -fwrapv -ffp-contract=off -fno-math-errno -fno-trapping-math)
foreach(option -march=native -mprefer-vector-width=512)
  string(MAKE_C_IDENTIFIER "GPUSIM_HAS${option}" supported)
  check_c_compiler_flag(${option} ${supported})
  if(${supported} AND WEFT_GPUSIM_NATIVE)
    list(APPEND hot_options ${option})
  endif()
endforeach()
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS "${hot_options}")
set_property(SOURCE isa/product.c isa/tensor.c
  APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=fast -Wno-psabi)

file(GLOB driver_sources CONFIGURE_DEPENDS driver/*.c ptx/*.c)
add_library(gpusim_cuda SHARED ${driver_sources} ${hot_sources})
target_link_libraries(gpusim_cuda PRIVATE gpusim_support PkgConfig::WEFT_JANSSON)
set_target_properties(gpusim_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

file(GLOB nccl_sources CONFIGURE_DEPENDS nccl/*.c)
add_library(gpusim_nccl SHARED ${nccl_sources})
target_link_libraries(gpusim_nccl PRIVATE gpusim_support gpusim_cuda)
set_target_properties(gpusim_nccl PROPERTIES OUTPUT_NAME nccl SOVERSION 2)

# Their state outlives dlclose, as the real libraries' does.
target_link_options(gpusim_cuda PRIVATE LINKER:-z,nodelete)
target_link_options(gpusim_nccl PRIVATE LINKER:-z,nodelete)

add_executable(ptx_runner runner/main.c runner/tensors.c)
target_link_libraries(ptx_runner PRIVATE gpusim_support PkgConfig::WEFT_JANSSON)

function(gpusim_add_test name)
  add_test(NAME gpusim_${name} COMMAND ${ARGN})
  set_tests_properties(gpusim_${name} PROPERTIES LABELS cuda TIMEOUT 300
    ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${CMAKE_CURRENT_BINARY_DIR})
endfunction()

set(case_dir ${PROJECT_SOURCE_DIR}/tests/fixtures/ptx)
file(GLOB cases CONFIGURE_DEPENDS ${case_dir}/[0-9]*)
gpusim_add_test(ptx_cases ptx_runner ${cases})
set_tests_properties(gpusim_ptx_cases PROPERTIES
  ENVIRONMENT WEFT_GPUSIM_ARCH=90 FAIL_REGULAR_EXPRESSION "skip ")

if(NOT WEFT_NVRTC_LIBRARY)
  gpusim_add_test(suites sh -c "echo 'NVRTC was not found' && exit 77")
  set_tests_properties(gpusim_suites PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_library(gpusim_harness STATIC suites/harness.c)
target_link_libraries(gpusim_harness PUBLIC
  gpusim_support gpusim_nccl gpusim_cuda ${WEFT_NVRTC_LIBRARY}
  PkgConfig::CMOCKA PkgConfig::WEFT_JANSSON)
target_compile_definitions(gpusim_harness PUBLIC
  GPUSIM_KERNEL_DIR="${CMAKE_CURRENT_SOURCE_DIR}/suites/kernels"
  GPUSIM_CASE_DIR="${case_dir}"
  GPUSIM_RUNNER="${CMAKE_CURRENT_BINARY_DIR}/ptx_runner")

foreach(suite arithmetic checks driver execution graph hopper nccl pipeline ptx)
  add_executable(gpusim_${suite}_test suites/${suite}_test.c)
  target_link_libraries(gpusim_${suite}_test PRIVATE gpusim_harness)
  gpusim_add_test(${suite} gpusim_${suite}_test)
endforeach()
target_compile_options(gpusim_arithmetic_test PRIVATE -ffp-contract=off -frounding-math -fwrapv)
add_dependencies(gpusim_driver_test ptx_runner)
