/* Errors, and the callbacks through which the library reports. weft.h has the rules of
 * ownership and threads that all headers follow. */
#ifndef WEFT_STATUS_H
#define WEFT_STATUS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define WEFT_API extern "C" __attribute__((visibility("default")))
#else
#define WEFT_API __attribute__((visibility("default")))
#endif

typedef enum weft_code {
    WEFT_E_NONE = 0,
    WEFT_E_INVALID,     /* A malformed file, argument or option. */
    WEFT_E_SHAPE,       /* Shapes or dtypes that do not fit together. */
    WEFT_E_RANGE,       /* An index or a length outside its bounds. */
    WEFT_E_NOT_FOUND,   /* A missing file, tensor or name. */
    WEFT_E_UNSUPPORTED, /* Well formed, but not something that weft implements. */
    WEFT_E_UNAVAILABLE, /* A driver, library, device or server that is not there. */
    WEFT_E_IO,
    WEFT_E_MEMORY,
    WEFT_E_COMPILE, /* A pass or a kernel compiler failed. */
    WEFT_E_DEVICE,  /* A device or a collective failed. */
    WEFT_E_CANCELLED,
    WEFT_E_TIMEOUT, /* Another rank did not answer in time. */
} weft_code;

/* WEFT_OK, or an error that the caller owns and passes to weft_status_free. Every call that takes
 * one accepts WEFT_OK. Any threads may read one at once. */
typedef struct weft_error *weft_status;
#define WEFT_OK ((weft_status)NULL)

/* Makes an error. A callback that returns it hands it over to weft. */
WEFT_API __attribute__((returns_nonnull, format(printf, 2, 3))) weft_status
weft_status_new(weft_code code, const char *format, ...);

/* Puts "context: " before the message and returns the same status, which stays yours. WEFT_OK
 * passes through. */
WEFT_API __attribute__((format(printf, 2, 3))) weft_status weft_status_wrap(weft_status status,
                                                                            const char *format,
                                                                            ...);

WEFT_API weft_code weft_status_code(weft_status status);

/* Outermost context first. It is one line of UTF-8: controls and invalid bytes appear as \xNN.
 * Valid until the status is freed. */
WEFT_API const char *weft_status_message(weft_status status);

/* Both accept null. */
WEFT_API void weft_status_free(weft_status status);
WEFT_API void weft_free(void *memory);

/* Of the library that is loaded, such as "1.0.0". */
WEFT_API const char *weft_version(void);

typedef enum weft_log_level { WEFT_LOG_INFO, WEFT_LOG_WARNING } weft_log_level;
typedef void (*weft_log_fn)(void *user, weft_log_level level, const char *message);

/* The texts of both callbacks last until they return. This one reports `done` of `total` units of
 * `task`; a total of 0 is unknown. Return false to cancel. */
typedef bool (*weft_progress_fn)(void *user, const char *task, int64_t done, int64_t total);

#endif
