/* Checked members of descriptions and configs. They follow the getters of base/json.h. */
#ifndef WEFT_MODELS_FIELDS_H
#define WEFT_MODELS_FIELDS_H

#include "base/json.h"
#include "base/limits.h"

/* An integer from 1 to `limit`. */
weft_status weft_field_count(const json_t *object, const char *key, weft_need need, int64_t limit,
                             int64_t *out);

/* An optional [rows, columns] of a block that shares a scale. Its default is [128, 128]. */
weft_status weft_field_block(const json_t *object, const char *key, int64_t out[2]);

/* A number above 0 that f32 can hold. */
weft_status weft_field_positive(const json_t *object, const char *key, weft_need need, double *out);

/* The same, or 0. */
weft_status weft_field_non_negative(const json_t *object, const char *key, weft_need need,
                                    double *out);

/* A string that names one of `count` rows, each of which starts with its name. Gives its index. */
weft_status weft_field_choice(const json_t *object, const char *key, weft_need need,
                              const void *rows, size_t row_size, size_t count, size_t *out);
#define WEFT_FIELD_CHOICE(object, key, need, rows, out) \
    weft_field_choice(object, key, need, rows, sizeof((rows)[0]), WEFT_COUNT(rows), out)

/* Refuses a non-object, or a member that is not among the keys. */
#define WEFT_FIELDS_ONLY(object, ...) \
    weft_json_only(object, (const char *const[]){__VA_ARGS__, NULL})

/* Whether the member is there and not null. */
static inline bool weft_field_given(const json_t *object, const char *key) {
    const json_t *member = json_object_get(object, key);
    return member && !json_is_null(member);
}

#endif
