# The .deb that `cpack` makes of the installed files.
set(CPACK_GENERATOR DEB)
set(CPACK_SOURCE_GENERATOR "")
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
if(NOT CPACK_PACKAGE_CONTACT)
  set(CPACK_PACKAGE_CONTACT "The weft project")
endif()
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
  "The library, its headers and the weft command, which run and fine-tune\ntransformers.")
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")

# dpkg-shlibdeps finds what is linked, but not the header that ours include or what is opened later.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS libdlpack-dev)
set(recommended "")
if(WEFT_WITH_CURL)
  list(APPEND recommended ca-certificates)
endif()
if(WEFT_WITH_MPI)
  # The MPI that weft was compiled for, since each has its own ABI.
  foreach(file ${mpi_file} ${MPIEXEC_EXECUTABLE})
    file(REAL_PATH ${file} file)
    execute_process(COMMAND dpkg-query --search ${file} OUTPUT_VARIABLE owner ERROR_QUIET)
    if(owner MATCHES "^([a-z0-9.+-]+):")
      list(APPEND recommended ${CMAKE_MATCH_1})
    endif()
  endforeach()
endif()
list(JOIN recommended ", " CPACK_DEBIAN_PACKAGE_RECOMMENDS)
if(WEFT_WITH_CUDA)
  # Only suggested, as they are of no use without a card. The first name of a pair is NVIDIA's.
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS
    "cuda-drivers | libcuda1, cuda-nvrtc-13-${cuda_minor} | libnvrtc13, libnccl2")
endif()

include(CPack)
