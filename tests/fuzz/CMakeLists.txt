# Only scripts/fuzz.sh builds these, with clang. Other builds list them for clang-tidy.
add_library(weft_fuzzing OBJECT EXCLUDE_FROM_ALL fuzzing.c mapping_guard.c mutate_json.c
  mutate_tensors.c)
target_link_libraries(weft_fuzzing PUBLIC weft_objects)
# The coverage of these would only distract the fuzzer.
target_compile_options(weft_fuzzing PRIVATE $<$<C_COMPILER_ID:Clang>:-fno-sanitize=fuzzer-no-link>)

add_custom_target(fuzzers)
foreach(reader graph description safetensors tokenizer dataset cache)
  add_executable(${reader}_fuzzer EXCLUDE_FROM_ALL ${reader}_fuzzer.c)
  target_link_libraries(${reader}_fuzzer PRIVATE weft_fuzzing weft_objects)
  target_link_options(${reader}_fuzzer PRIVATE -fsanitize=fuzzer LINKER:--wrap=mmap,--wrap=munmap)
  add_dependencies(fuzzers ${reader}_fuzzer)
endforeach()
