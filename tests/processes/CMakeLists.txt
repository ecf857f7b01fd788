# Suites that run under Open MPI's mpirun, on this host. All but processes_hosts use shared memory.
if(NOT WEFT_WITH_MPI OR NOT MPIEXEC_EXECUTABLE OR NOT MPI_C_LIBRARY_VERSION_STRING MATCHES "Open MPI")
  add_test(NAME processes COMMAND sh -c "echo 'built without the use of Open MPI'; exit 77")
  set_tests_properties(processes PROPERTIES SKIP_RETURN_CODE 77)
  return()
endif()

add_library(weft_keep_libraries MODULE keep_libraries.c)

function(weft_add_process_test name device)
  weft_add_test(${name} "${ARGN}" ${device})
  set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT
    WEFT_TEST_LAUNCHER=${MPIEXEC_EXECUTABLE}
    OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
    OMPI_MCA_btl_vader_single_copy_mechanism=none # Containers may forbid it.
    OMPI_MCA_plm_rsh_agent= # There may be no ssh.
  )
  if(WEFT_SANITIZE)
    set_property(TEST ${name} APPEND PROPERTY ENVIRONMENT
      LD_PRELOAD=$<TARGET_FILE:weft_keep_libraries> ASAN_OPTIONS=verify_asan_link_order=0
      LSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/leaks.txt:print_suppressions=0)
  endif()
endfunction()

add_executable(processes_ranks_test ranks_test.c)
target_link_libraries(processes_ranks_test PRIVATE weft_testing MPI::MPI_C)
foreach(device reference cpu cuda)
  weft_add_process_test(processes_ranks_${device} ${device} ${MPIEXEC_EXECUTABLE}
    --oversubscribe --bind-to none -n 4 $<TARGET_FILE:processes_ranks_test>)
endforeach()

add_executable(processes_command_test command_test.c ../cli/invoke.c ../cli/samples.c)
target_link_libraries(processes_command_test PRIVATE weft_testing)
weft_add_process_test(processes_command reference processes_command_test)

add_executable(processes_loader_test loader_test.c ../data/letters.c)
target_link_libraries(processes_loader_test PRIVATE weft_testing)
weft_add_process_test(processes_loader reference ${MPIEXEC_EXECUTABLE}
  --oversubscribe --bind-to none -n 3 $<TARGET_FILE:processes_loader_test>)

add_executable(processes_cards_test cards_test.c ../cli/invoke.c ../cli/samples.c)
target_link_libraries(processes_cards_test PRIVATE weft_testing)
weft_add_process_test(processes_cards cuda processes_cards_test)

add_executable(processes_hosts_test hosts_test.c ../cli/invoke.c ../cli/samples.c)
target_link_libraries(processes_hosts_test PRIVATE weft_testing)
weft_add_process_test(processes_hosts reference processes_hosts_test)
