# weft_embed(SYMBOL FILE [TARGET]) compiles FILE, which may be generated, into the library, or
# into TARGET, as
#   extern const char SYMBOL[];        with a zero byte after the data
#   extern const size_t SYMBOL_size;
function(weft_embed symbol file)
  set(source ${PROJECT_BINARY_DIR}/generated/${symbol}.c)
  file(CONFIGURE OUTPUT ${source} @ONLY CONTENT [[
__asm__(".section .rodata\n"
        ".global @symbol@, @symbol@_size\n"
        ".hidden @symbol@, @symbol@_size\n"
        ".balign 16\n"
        "@symbol@: .incbin \"@file@\"\n"
        "1: .byte 0\n"
        ".balign 8\n"
        "@symbol@_size: .quad 1b - @symbol@\n"
        ".previous\n");
]])
  set_source_files_properties(${source} PROPERTIES OBJECT_DEPENDS ${file})
  set(target weft_objects)
  if(ARGC GREATER 2)
    set(target ${ARGV2})
  endif()
  target_sources(${target} PRIVATE ${source})
endfunction()
