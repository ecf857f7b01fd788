/* What the fuzz targets share. scripts/fuzz.sh runs them, from the root of the source tree. */
#ifndef WEFT_TESTS_FUZZING_H
#define WEFT_TESTS_FUZZING_H

#include "base/array.h"

#include <weft/runtime.h>

/* libFuzzer's interface, for which it has no C header. */
int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

/* Reports a finding. */
__attribute__((noreturn)) void broken(const char *file, int line, const char *what);
#define demand(condition) ((condition) ? (void)0 : broken(__FILE__, __LINE__, #condition))

/* For a call that must succeed. */
#define demand_ok(call) check_ok((call), __FILE__, __LINE__)
void check_ok(weft_status status, const char *file, int line);

/* For a call that may refuse its input, with a code and a message. It frees the status. */
bool accepted(weft_status status);

/* A new folder in TMPDIR, and a path in it. The strings last until exit. */
const char *scratch_folder(void);
const char *scratch_file(const char *name);

/* Returns the file's path. */
const char *write_input(const char *name, const void *data, size_t size);

/* On the reference device, with 1 or 2 ranks and a few MB. It lasts until exit. */
weft_context *small_context(int ranks);

/* One of the words in the file that -dict names. */
const char *dictionary_word(uint64_t *random);

#endif
