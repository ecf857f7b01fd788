# Suites that make weft's calls fail: see docs/faults.md.

# Every WRAP(type, name, ...) in these files takes the place of `name` in the library's objects.
set(wrappers memory_calls.c file_calls.c pattern_calls.c)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${wrappers})
set(wrapped "")
foreach(file ${wrappers})
  file(READ ${file} text)
  string(REGEX MATCHALL "\nWRAP[A-Z_]*\\([^,]+,[ \n]+[A-Za-z0-9_]+" heads "${text}")
  list(TRANSFORM heads REPLACE "^.*[ \n]" "LINKER:--wrap=")
  list(APPEND wrapped ${heads})
endforeach()

file(GLOB parts CONFIGURE_DEPENDS *.c)
list(FILTER parts EXCLUDE REGEX "_test.c$")
add_library(faults_harness OBJECT ${parts} ../cli/samples.c)
target_link_libraries(faults_harness PUBLIC weft_testing)
target_link_options(faults_harness INTERFACE ${wrapped})

foreach(suite sweep cache_folder)
  add_executable(faults_${suite}_test ${suite}_test.c)
  target_link_libraries(faults_${suite}_test PRIVATE faults_harness)
  foreach(device cpu cuda)
    weft_add_test(faults_${suite}_${device} faults_${suite}_test ${device})
  endforeach()
endforeach()
weft_add_test(faults_sweep_reference faults_sweep_test reference)

if(COMMAND weft_add_process_test)
  add_executable(faults_processes_test processes_test.c)
  target_link_libraries(faults_processes_test PRIVATE faults_harness MPI::MPI_C)
  weft_add_process_test(faults_processes reference ${MPIEXEC_EXECUTABLE}
    --oversubscribe --bind-to none -n 2 $<TARGET_FILE:faults_processes_test>)
endif()
