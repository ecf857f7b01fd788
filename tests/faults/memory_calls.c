/* Stand-ins for the calls that allocate memory or start threads. */
#include "base/arena.h"
#include "tests/faults/injection.h"
#include "tests/faults/ledger.h"

#include <errno.h>
#include <jansson.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define LACKS_MEMORY(name) must_fail(MEMORY_CALL, #name, CALLER, ENOMEM)

#define WRAP_ALLOCATOR(type, name, arguments, ...)                                      \
    WRAP(type, name, __VA_ARGS__) {                                                     \
        return LACKS_MEMORY(name) ? NULL : ledger_add(__real_##name arguments, CALLER); \
    }

/* For what another function than free releases. */
#define WRAP_MAKER(type, name, arguments, ...)                      \
    WRAP(type, name, __VA_ARGS__) {                                 \
        return LACKS_MEMORY(name) ? NULL : __real_##name arguments; \
    }

WRAP_ALLOCATOR(void *, malloc, (size), size_t size)
WRAP_ALLOCATOR(void *, calloc, (count, size), size_t count, size_t size)
WRAP_ALLOCATOR(void *, aligned_alloc, (alignment, size), size_t alignment, size_t size)
WRAP_ALLOCATOR(char *, strdup, (text), const char *text)
WRAP_ALLOCATOR(char *, strndup, (text, size), const char *text, size_t size)
WRAP_ALLOCATOR(char *, realpath, (path, out), const char *path, char *out)
WRAP_MAKER(FILE *, open_memstream, (text, size), char **text, size_t *size)
WRAP_MAKER(FILE *, fdopen, (descriptor, mode), int descriptor, const char *mode)
WRAP_MAKER(FILE *, fopencookie, (user, mode, io), void *user, const char *mode,
           cookie_io_functions_t io)
WRAP_MAKER(void *, XXH3_createState, (), void)

/* An arena seldom needs a new block, but any request could be the one that does. */
WRAP_MAKER(void *, weft_arena_alloc, (arena, size), weft_arena *arena, size_t size)
WRAP_MAKER(void *, weft_arena_copy, (arena, data, size), weft_arena *arena, const void *data,
           size_t size)

WRAP(void, free, void *block) {
    ledger_remove(block);
    __real_free(block);
}

WRAP(void *, realloc, void *block, size_t size) {
    if (LACKS_MEMORY(realloc))
        return NULL;
    ledger_remove(block);
    return ledger_add(__real_realloc(block, size), CALLER);
}

WRAP(void *, reallocarray, void *block, size_t count, size_t size) {
    if (LACKS_MEMORY(reallocarray))
        return NULL;
    ledger_remove(block);
    return ledger_add(__real_reallocarray(block, count, size), CALLER);
}

WRAP(int, posix_memalign, void **out, size_t alignment, size_t size) {
    int error = LACKS_MEMORY(posix_memalign) ? ENOMEM : __real_posix_memalign(out, alignment, size);
    ledger_add(error ? NULL : *out, CALLER);
    return error;
}

WRAP(int, vasprintf, char **out, const char *format, va_list arguments) {
    int length = LACKS_MEMORY(vasprintf) ? -1 : __real_vasprintf(out, format, arguments);
    ledger_add(length < 0 ? NULL : *out, CALLER);
    return length;
}

WRAP(int, asprintf, char **out, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = LACKS_MEMORY(asprintf) ? -1 : __real_vasprintf(out, format, arguments);
    va_end(arguments);
    ledger_add(length < 0 ? NULL : *out, CALLER);
    return length;
}

static long pages_of(size_t size) {
    long page = sysconf(_SC_PAGESIZE);
    return ((long)size + page - 1) / page;
}

WRAP(void *, mmap, void *at, size_t size, int access, int flags, int descriptor, off_t offset) {
    void *mapping =
        LACKS_MEMORY(mmap) ? MAP_FAILED : __real_mmap(at, size, access, flags, descriptor, offset);
    mapped_pages += mapping == MAP_FAILED ? 0 : pages_of(size);
    return mapping;
}

WRAP(int, munmap, void *at, size_t size) {
    int result = __real_munmap(at, size);
    mapped_pages -= result == 0 ? pages_of(size) : 0;
    return result;
}

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *),
     void *user) {
    int error = LACKS_MEMORY(pthread_create) ? EAGAIN
                                             : __real_pthread_create(thread, attributes, run, user);
    unjoined_threads += !error;
    return error;
}

WRAP(int, pthread_join, pthread_t thread, void **result) {
    unjoined_threads--;
    return __real_pthread_join(thread, result);
}

static _Thread_local bool is_parsing;

WRAP(json_t *, json_loadb, const char *text, size_t size, size_t flags, json_error_t *error) {
    is_parsing = true;
    json_t *json = __real_json_loadb(text, size, flags, error);
    is_parsing = false;
    return json;
}

/* Jansson 2.14's lexer drops a byte if its buffer cannot double, and may then read past its end. */
static bool may_be_lexer_buffer(size_t size) {
    return is_parsing && size >= 32 && (size & (size - 1)) == 0;
}

static void *allocate_for_jansson(size_t size) {
    if (!may_be_lexer_buffer(size) && LACKS_MEMORY(Jansson))
        return NULL;
    return ledger_add(__real_malloc(size), CALLER);
}

void hook_jansson(void) {
    json_set_alloc_funcs(allocate_for_jansson, __wrap_free);
}
