/* One cleanup path per function: these macros set `status` and jump to `done`. */
#ifndef WEFT_BASE_STATUS_H
#define WEFT_BASE_STATUS_H

#include <stdlib.h>
#include <weft/status.h>

#define WEFT_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define WEFT_FAIL weft_status_new

#define WEFT_TRY(call)                    \
    do {                                  \
        if ((status = (call)) != WEFT_OK) \
            goto done;                    \
    } while (0)

/* WEFT_TRY that says, printf style, where the failure happened. */
#define WEFT_TRY_IN(call, ...)                           \
    do {                                                 \
        if ((status = (call)) != WEFT_OK) {              \
            (void)weft_status_wrap(status, __VA_ARGS__); \
            goto done;                                   \
        }                                                \
    } while (0)

#define WEFT_REQUIRE(condition, code, ...)         \
    do {                                           \
        if (!(condition)) {                        \
            status = WEFT_FAIL(code, __VA_ARGS__); \
            goto done;                             \
        }                                          \
    } while (0)

/* Points `pointer` at `count` zeroed elements; never null, even for none. */
#define WEFT_ALLOC(pointer, count)                                                           \
    WEFT_REQUIRE(((pointer) = weft_zeroed(count, sizeof(__typeof__((pointer)[0])))) != NULL, \
                 WEFT_E_MEMORY, "out of memory")

/* For functions with nothing to clean up: these return instead of jumping. */
#define WEFT_RETURN_IF(call)           \
    do {                               \
        weft_status failure_ = (call); \
        if (failure_ != WEFT_OK)       \
            return failure_;           \
    } while (0)

#define WEFT_EXPECT(condition, code, ...)        \
    do {                                         \
        if (!(condition))                        \
            return WEFT_FAIL(code, __VA_ARGS__); \
    } while (0)

/* A public call starts with these. The second also makes `*out` null, as a failure leaves it. */
#define WEFT_NEED(arguments)                                                                 \
    WEFT_EXPECT(arguments, WEFT_E_INVALID, "%s got a null argument, but needs %s", __func__, \
                #arguments)

#define WEFT_NEED_OUT(out) \
    do {                   \
        WEFT_NEED(out);    \
        *(out) = NULL;     \
    } while (0)

static inline void *weft_zeroed(size_t count, size_t size) {
    return calloc(count ? count : 1, size);
}

__attribute__((returns_nonnull)) weft_status weft_out_of_memory(void);

/* A second owner of the same error. */
weft_status weft_status_copy(weft_status status);

/* Returns the first of two statuses that is an error, and frees the other. */
weft_status weft_status_first(weft_status first, weft_status second);

/* Copies a caller's option struct, whose first member is its size, over the zeroed `to`. Null and
 * older, shorter structs leave defaults; a newer one is refused if it sets what we lack. The copy
 * gets its own size, so it can be passed on. */
weft_status weft_options_read(void *to, size_t size, const void *from);

/* The other way: fills as much of a caller's struct as it has room for, and keeps its size. */
weft_status weft_struct_write(void *to, const void *from, size_t size);

#endif
