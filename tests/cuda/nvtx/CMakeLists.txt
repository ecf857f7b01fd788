add_library(nvtx_tool MODULE tool.c)
target_include_directories(nvtx_tool SYSTEM PRIVATE ${WEFT_NVTX_INCLUDE_DIR})
set_target_properties(nvtx_tool PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
add_dependencies(cuda_ranges_test nvtx_tool)
