/* JSON as people and Python write it, on top of Jansson.
 *
 * Parsing accepts a byte-order mark and any locale, and keeps to base/limits.h. `Infinity` becomes
 * the largest double and `NaN` the list ["NaN"], which is neither a number nor a text. Every number
 * is read as a real, so that 1e30 does not fail a file and 4096.0 is an integer: read numbers with
 * the getters here, never with json_integer_value. */
#ifndef WEFT_BASE_JSON_H
#define WEFT_BASE_JSON_H

#include "base/array.h"

#include <jansson.h>

weft_status weft_json_parse(const char *text, size_t size, json_t **out);

/* Reads a file whose top level is an object, and whose strings are C strings: they hold no zero
 * byte. Errors name the path. */
weft_status weft_json_read(const char *path, json_t **out);

/* The file unparsed, unless it is too large or plainly of another kind. */
weft_status weft_json_read_text(const char *path, weft_bytes *out);

/* Free the text with free. `flags` are Jansson's. */
weft_status weft_json_format(const json_t *json, size_t flags, char **out);

/* Like json_copy, but null if memory runs out, where that leaves members out. */
json_t *weft_json_copy(json_t *object);

/* Whether the text is UTF-8. Jansson refuses any other just as it does when memory runs out. */
bool weft_json_can_hold(const char *text);

/* A string, or a stand-in for one that JSON cannot hold. Null if memory runs out. */
json_t *weft_json_label(const char *text);

/* False unless `json` is a whole number that a double holds exactly. */
bool weft_json_as_int(const json_t *json, int64_t *out);

/* Members of an object. An absent or null one leaves `*out` as it was, or is an error if it is
 * WEFT_REQUIRED. Errors name the key. Strings, arrays and objects are borrowed. */
typedef enum weft_need { WEFT_OPTIONAL, WEFT_REQUIRED } weft_need;
weft_status weft_json_int(const json_t *object, const char *key, weft_need need, int64_t *out);
weft_status weft_json_real(const json_t *object, const char *key, weft_need need, double *out);
weft_status weft_json_bool(const json_t *object, const char *key, weft_need need, bool *out);
weft_status weft_json_string(const json_t *object, const char *key, weft_need need,
                             const char **out);
weft_status weft_json_array(const json_t *object, const char *key, weft_need need, json_t **out);
weft_status weft_json_object(const json_t *object, const char *key, weft_need need, json_t **out);

/* Refuses a non-object, or a member that is not among the null-terminated `known` keys. */
weft_status weft_json_only(const json_t *object, const char *const *known);

#endif
