if(WEFT_WITH_CUDA)
  add_subdirectory(gpusim)
endif()

# GNU ld takes about a second for each suite. mold 1.10 is no choice: on some inputs it never ends.
find_program(WEFT_LLD ld.lld HINTS /usr/lib/llvm-19/bin)
if(WEFT_LLD)
  cmake_path(GET WEFT_LLD PARENT_PATH lld_folder)
  set(use_lld -fuse-ld=lld -B${lld_folder})
  include(CheckLinkerFlag)
  check_linker_flag(C "${use_lld}" WEFT_HAS_LLD)
  if(WEFT_HAS_LLD)
    add_link_options(${use_lld})
  endif()
endif()

# An archive, so that a suite links only the parts that it uses.
file(GLOB support CONFIGURE_DEPENDS support/*.c)
add_library(weft_testing STATIC ${support})
target_link_libraries(weft_testing PUBLIC weft_objects PkgConfig::CMOCKA)

# Every AREA/NAME_test.c is a suite called AREA_NAME, linked with the other C files in its folder.
# Suites in cuda/ run on the simulator. Those in ops/ and devices/ run once for each device, and
# those in compiled/ for each that has kernels.
file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} */*_test.c)
list(FILTER suites EXCLUDE REGEX "^(faults|gpusim|processes)/")

# ctest's --timeout does not override a test's own limit.
set(WEFT_TEST_SECONDS 600 CACHE STRING "How long a suite may run")

function(weft_add_test name program device)
  if(device STREQUAL "cpu" AND NOT WEFT_WITH_LLVM OR device STREQUAL "cuda" AND NOT WEFT_WITH_CUDA)
    add_test(NAME ${name} COMMAND sh -c "echo 'built without the ${device} back end'; exit 77")
  else()
    add_test(NAME ${name} COMMAND ${program})
  endif()
  set(environment
    WEFT_TEST_DEVICE=${device}
    WEFT_TEST_SOURCE_DIR=${PROJECT_SOURCE_DIR}
    WEFT_TEST_COMMAND=${PROJECT_BINARY_DIR}/weft
    WEFT_CUDA_KERNELS=newest # Trials are slow on the simulator; cuda_choice tests them.
    WEFT_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/kernel-cache)
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "${environment}" LABELS ${device} SKIP_RETURN_CODE 77 TIMEOUT ${WEFT_TEST_SECONDS})
  if(device STREQUAL "cuda")
    set_tests_properties(${name} PROPERTIES
      ENVIRONMENT_MODIFICATION LD_LIBRARY_PATH=path_list_prepend:${PROJECT_BINARY_DIR}/tests/gpusim)
  endif()
endfunction()

foreach(suite ${suites})
  string(REGEX REPLACE "/.*" "" area ${suite})
  string(REGEX REPLACE "^(.*)/(.*)_test.c$" "\\1_\\2" name ${suite})
  file(GLOB helpers CONFIGURE_DEPENDS ${area}/*.c)
  list(FILTER helpers EXCLUDE REGEX "_test.c$")
  if(area STREQUAL "cpu" AND NOT WEFT_WITH_LLVM OR area STREQUAL "cuda" AND NOT WEFT_WITH_CUDA)
    weft_add_test(${name} none ${area})
    continue()
  endif()
  add_executable(${name}_test ${suite})
  target_link_libraries(${name}_test PRIVATE weft_testing)
  if(helpers AND NOT TARGET ${area}_helpers)
    add_library(${area}_helpers OBJECT ${helpers})
    target_link_libraries(${area}_helpers PRIVATE weft_testing)
  endif()
  if(helpers)
    target_link_libraries(${name}_test PRIVATE ${area}_helpers)
  endif()
  if(area STREQUAL "ops" OR area STREQUAL "devices" OR area STREQUAL "embedding")
    foreach(device reference cpu cuda)
      weft_add_test(${name}_${device} ${name}_test ${device})
    endforeach()
  elseif(area STREQUAL "compiled")
    foreach(device cpu cuda)
      weft_add_test(${name}_${device} ${name}_test ${device})
    endforeach()
  elseif(area STREQUAL "cpu" OR area STREQUAL "cuda")
    weft_add_test(${name} ${name}_test ${area})
  else()
    weft_add_test(${name} ${name}_test reference)
  endif()
endforeach()

if(WEFT_WITH_LLVM)
  add_subdirectory(cpu/cross)
endif()
if(WEFT_WITH_CUDA AND WEFT_NVTX_INCLUDE_DIR)
  add_subdirectory(cuda/nvtx)
endif()
add_subdirectory(fuzz)
add_subdirectory(processes)
add_subdirectory(faults) # It uses the launcher of the processes.
add_subdirectory(install)

foreach(example graph pass stream)
  add_executable(weft-example-${example} ${PROJECT_SOURCE_DIR}/examples/${example}.c)
  target_link_libraries(weft-example-${example} PRIVATE weft weft_sanitize)
  set_target_properties(weft-example-${example} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
endforeach()
