/* Gives PCRE2 an allocator that can fail, wherever weft leaves it the default one. */
#include "tests/faults/injection.h"
#include "tests/faults/ledger.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <errno.h>
#include <pcre2.h>

void *__real_malloc(size_t size);

static pcre2_general_context *general;
static pcre2_compile_context *for_compiling;

static void *allocate(size_t size, void *user) {
    (void)user;
    bool fails = must_fail(MEMORY_CALL, "PCRE2", CALLER, ENOMEM);
    return fails ? NULL : ledger_add(__real_malloc(size), CALLER);
}

static void release(void *block, void *user) {
    (void)user;
    free(block);
}

__attribute__((constructor)) static void make_contexts(void) {
    general = pcre2_general_context_create(allocate, release, NULL);
    for_compiling = pcre2_compile_context_create(general);
}

WRAP(pcre2_code *, pcre2_compile_8, PCRE2_SPTR pattern, size_t size, uint32_t options, int *error,
     size_t *offset, pcre2_compile_context *context) {
    return __real_pcre2_compile_8(pattern, size, options, error, offset,
                                  context ? context : for_compiling);
}

WRAP(pcre2_match_data *, pcre2_match_data_create_8, uint32_t pairs,
     pcre2_general_context *context) {
    return __real_pcre2_match_data_create_8(pairs, context ? context : general);
}

WRAP(pcre2_match_context *, pcre2_match_context_create_8, pcre2_general_context *context) {
    return __real_pcre2_match_context_create_8(context ? context : general);
}
