# The command uses the library as any other program would: through include/weft and libweft.so.
file(GLOB sources CONFIGURE_DEPENDS *.c commands/*.c report/*.c)
# These two need nothing but that API, and let the command's own readers take what the library's do.
list(APPEND sources ../base/json_screen.c ../base/signature.c)
add_executable(weft_command ${sources})
target_include_directories(weft_command PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} report ..)
foreach(file page.html page.css format.js tracks.js timeline.js tables.js)
  string(MAKE_C_IDENTIFIER report_${file} symbol)
  weft_embed(${symbol} ${CMAKE_CURRENT_SOURCE_DIR}/report/web/${file} weft_command)
endforeach()
target_link_libraries(weft_command PRIVATE
  weft weft_sanitize Threads::Threads m PkgConfig::WEFT_JANSSON)
set_target_properties(weft_command PROPERTIES
  OUTPUT_NAME weft RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
