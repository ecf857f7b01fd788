# Processes as ranks. MPI's library is opened at run time, by the name that linking would record.
set(mpi_library ${MPI_C_LIBRARIES})
list(FILTER mpi_library INCLUDE REGEX "/libmpi[^/]*\\.so")
list(POP_FRONT mpi_library mpi_file)
if(mpi_file)
  execute_process(COMMAND ${CMAKE_OBJDUMP} -p ${mpi_file} OUTPUT_VARIABLE mpi_headers)
endif()
if(NOT mpi_headers MATCHES "SONAME +([^\n]+)")
  message(FATAL_ERROR "MPI has no shared library among \"${MPI_C_LIBRARIES}\". Choose another with "
    "MPI_C_COMPILER, or configure with -DWEFT_WITH_MPI=OFF.")
endif()
set(mpi_soname ${CMAKE_MATCH_1})
file(REAL_PATH ${mpi_file} mpi_file)
get_filename_component(mpi_folder ${mpi_file} DIRECTORY)

file(GLOB mpi_sources CONFIGURE_DEPENDS runtime/mpi/*.c)
target_sources(weft_objects PRIVATE ${mpi_sources})
target_include_directories(weft_objects SYSTEM PRIVATE ${MPI_C_INCLUDE_DIRS})
set_source_files_properties(runtime/mpi/library.c PROPERTIES
  COMPILE_DEFINITIONS "WEFT_MPI_SONAME=\"${mpi_soname}\";WEFT_MPI_FOLDER=\"${mpi_folder}\"")
