# What `cmake --install` copies. The parts find each other by relative paths, so the tree can move.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(staged ${PROJECT_BINARY_DIR}/generated/install)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set_property(TARGET weft_command APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
# For dependencies, such as an LLVM of your own, that lie where the loader does not look.
set_target_properties(weft weft_command PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS weft EXPORT weft-targets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(TARGETS weft_command)
install(DIRECTORY include/weft TYPE INCLUDE)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/weft)
configure_file(cmake/weft-config.cmake.in ${staged}/weft-config.cmake @ONLY)
write_basic_package_version_file(${staged}/weft-config-version.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT weft-targets NAMESPACE weft:: DESTINATION ${package_folder})
install(FILES ${staged}/weft-config.cmake ${staged}/weft-config-version.cmake
  DESTINATION ${package_folder})

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX
  BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig OUTPUT_VARIABLE pc_to_prefix)
cmake_path(APPEND pc_libdir [[${prefix}]] ${CMAKE_INSTALL_LIBDIR})
cmake_path(APPEND pc_includedir [[${prefix}]] ${CMAKE_INSTALL_INCLUDEDIR})
set(pc_dlpack "")
if(NOT WEFT_DLPACK_INCLUDE_DIR IN_LIST CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES)
  set(pc_dlpack " -I\"${WEFT_DLPACK_INCLUDE_DIR}\"")
endif()
configure_file(cmake/weft.pc.in ${staged}/weft.pc @ONLY)
install(FILES ${staged}/weft.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# Small system images drop share/doc, so the examples lie outside it, with a link for the manual.
set(manual ${CMAKE_INSTALL_DATADIR}/doc/weft)
install(DIRECTORY examples DESTINATION ${CMAKE_INSTALL_DATADIR}/weft PATTERN __pycache__ EXCLUDE)
install(DIRECTORY docs DESTINATION ${manual})
file(CREATE_LINK ../../weft/examples ${staged}/examples SYMBOLIC)
install(FILES README.md ${staged}/examples DESTINATION ${manual})
