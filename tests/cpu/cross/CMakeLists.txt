# Bitcode is not target-neutral, so the kernels are built again for AArch64, as test data.
execute_process(COMMAND ${WEFT_LLVM_CONFIG} --targets-built OUTPUT_VARIABLE llvm_targets)
if(NOT llvm_targets MATCHES "AArch64")
  message(FATAL_ERROR "The tests need an LLVM with the AArch64 target. Set WEFT_LLVM_CONFIG to one, "
    "or configure with -DWEFT_BUILD_TESTS=OFF.")
endif()

add_library(weft_cross STATIC cross.c loops.c)
target_link_libraries(weft_cross PUBLIC weft_testing)
foreach(kernel ${cpu_kernels})
  get_filename_component(name ${kernel} NAME_WE)
  weft_embed_bitcode(weft_aarch64_${name} ${kernel} weft_cross
    --target=aarch64-linux-gnu -nostdlibinc)
endforeach()
target_link_libraries(cpu_objects_test PRIVATE weft_cross)
target_link_libraries(cpu_spills_test PRIVATE weft_cross)
