# weft as its users get it. Each test is a script that takes the build folder.
set(parts "")
foreach(part LLVM CUDA MPI CURL)
  if(WEFT_WITH_${part})
    string(APPEND parts " ${part}")
  endif()
endforeach()

function(weft_add_install_test name)
  add_test(NAME install_${name}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${name}.sh ${PROJECT_BINARY_DIR})
  set_tests_properties(install_${name} PROPERTIES
    ENVIRONMENT "WEFT_TEST_PARTS=${parts}" LABELS install SKIP_RETURN_CODE 77 TIMEOUT 600)
endfunction()

# A program cannot use an instrumented library without being instrumented itself.
get_target_property(instrumented weft_sanitize INTERFACE_LINK_OPTIONS)
if(NOT instrumented)
  foreach(name abi headers missing subproject)
    weft_add_install_test(${name})
  endforeach()
  if(WEFT_INSTALL)
    weft_add_install_test(prefix)
    weft_add_install_test(deb)
  endif()
endif()

# The scripts build this themselves. The target puts it in compile_commands.json, for clang-tidy.
add_library(weft_consumer_sources OBJECT EXCLUDE_FROM_ALL consumer/demo_job.c)
target_link_libraries(weft_consumer_sources PRIVATE weft)
