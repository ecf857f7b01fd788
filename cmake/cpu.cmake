# The CPU back end: kernels as embedded bitcode, and LLVM's shared library to specialise them.
file(GLOB cpu_sources CONFIGURE_DEPENDS codegen/llvm/*.c runtime/cpu/*.c)
target_sources(weft_objects PRIVATE ${cpu_sources})
target_include_directories(weft_objects SYSTEM PUBLIC ${llvm_include})
# Debian's is a link into the system's folder, which needs no RPATH.
file(REAL_PATH ${WEFT_LLVM_LIBRARY} llvm_file)
target_link_libraries(weft_objects PUBLIC ${llvm_file})

# -O2 without its passes leaves functions open to inlining but unoptimised until the config is
# bound. The few passes run here need no config, and shorten every compile at run time.
set(bitcode_flags -std=c11 -Wall -Wextra -Wshadow -Werror -O2 -Xclang -disable-llvm-passes
  -ffp-contract=fast -fno-math-errno -fno-strict-aliasing -fno-unroll-loops -ffreestanding
  -fno-stack-protector -fno-asynchronous-unwind-tables -fPIC -I${PROJECT_SOURCE_DIR})
file(GLOB cpu_kernels CONFIGURE_DEPENDS kernels_src/cpu/*.c)
file(GLOB cpu_kernel_headers CONFIGURE_DEPENDS kernels_src/cpu/*.h)

# Compiles a kernel, with any further flags, and embeds its bitcode in a target.
function(weft_embed_bitcode symbol kernel target)
  set(bitcode ${PROJECT_BINARY_DIR}/generated/${symbol}.bc)
  add_custom_command(OUTPUT ${bitcode}
    COMMAND ${WEFT_CLANG} ${bitcode_flags} ${ARGN} -emit-llvm -c ${kernel} -o ${bitcode}
    COMMAND ${WEFT_LLVM_OPT} "-passes=function(sroa,early-cse,simplifycfg)" ${bitcode} -o ${bitcode}
    DEPENDS ${kernel} ${cpu_kernel_headers}
    COMMENT "Building ${symbol}.bc"
    VERBATIM)
  weft_embed(${symbol} ${bitcode} ${target})
endfunction()

set(kernel_list "#define WEFT_CPU_KERNELS(X)")
foreach(kernel ${cpu_kernels})
  get_filename_component(name ${kernel} NAME_WE)
  weft_embed_bitcode(weft_bitcode_${name} ${kernel} weft_objects)
  string(APPEND kernel_list " X(${name})")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/cpu_kernels.h CONTENT "${kernel_list}\n")

# Never built: it puts the kernels in compile_commands.json, for clang-tidy and editors.
add_library(weft_cpu_kernel_sources OBJECT EXCLUDE_FROM_ALL ${cpu_kernels})
target_include_directories(weft_cpu_kernel_sources PRIVATE ${PROJECT_SOURCE_DIR})

# The operator suites again, on code for lesser processors than the host's.
if(WEFT_BUILD_TESTS AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  function(weft_add_cpu_target_test suite target)
    add_test(NAME ${suite}_${target} COMMAND ${suite}_test)
    set(environment WEFT_TEST_DEVICE=cpu WEFT_CPU_TARGET=${target}
      WEFT_TEST_SOURCE_DIR=${PROJECT_SOURCE_DIR}
      WEFT_CACHE_DIR=${PROJECT_BINARY_DIR}/tests/kernel-cache)
    set_tests_properties(${suite}_${target} PROPERTIES
      ENVIRONMENT "${environment}" LABELS cpu TIMEOUT 600)
  endfunction()

  file(STRINGS /proc/cpuinfo host_has_avx2 REGEX "^flags.* avx2" LIMIT_COUNT 1)
  file(GLOB suites CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/tests tests/ops/*_test.c)
  list(TRANSFORM suites REPLACE "^(.*)/(.*)_test.c$" "\\1_\\2")
  list(REMOVE_ITEM suites ops_cuda_tiles)
  if(host_has_avx2)
    foreach(suite ${suites} cpu_bounds cpu_products cpu_shapes)
      weft_add_cpu_target_test(${suite} x86-64-v3)
    endforeach()
  endif()
  weft_add_cpu_target_test(ops_cpu_tiles x86-64)
endif()
