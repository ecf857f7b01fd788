# The CUDA back end. Its kernels are embedded as source, for NVRTC to compile at run time.
file(GLOB cuda_host_sources CONFIGURE_DEPENDS codegen/nvrtc/*.c runtime/cuda/*.c)
target_sources(weft_objects PRIVATE ${cuda_host_sources})
target_include_directories(weft_objects SYSTEM PUBLIC
  ${WEFT_CUDA_INCLUDE_DIR} ${WEFT_NCCL_INCLUDE_DIR})

# NVTX is only headers, which find an attached profiler at run time.
find_path(WEFT_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${WEFT_CUDA_INCLUDE_DIR})
if(WEFT_NVTX_INCLUDE_DIR)
  target_include_directories(weft_objects SYSTEM PUBLIC ${WEFT_NVTX_INCLUDE_DIR})
  set_source_files_properties(runtime/cuda/ranges.c PROPERTIES COMPILE_DEFINITIONS WEFT_WITH_NVTX)
else()
  message(STATUS "No NVTX headers: profilers will not see the names of nodes")
endif()

file(GLOB cuda_kernel_sources CONFIGURE_DEPENDS kernels_src/cuda/*.h kernels_src/cuda/*.cuh)
set(cuda_source_list "")
foreach(path ${cuda_kernel_sources})
  get_filename_component(file_name ${path} NAME)
  string(MAKE_C_IDENTIFIER weft_cuda_source_${file_name} symbol)
  weft_embed(${symbol} ${path})
  string(APPEND cuda_source_list "WEFT_CUDA_SOURCE(${symbol}, \"${file_name}\")\n")
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/cuda_sources.h CONTENT "${cuda_source_list}")
