/* Walking JSON without building a tree. Nearly all of a tokenizer.json is its vocabulary and its
 * merges, and a tree of those would cost many times the time and memory of the tokenizer itself.
 * Jansson still reads everything else, and any string or number that is not plain. */
#ifndef WEFT_MODELS_TOKENIZER_SCAN_H
#define WEFT_MODELS_TOKENIZER_SCAN_H

#include "models/tokenizer/unicode.h"

/* A place within an object or a list. All slices here are JSON source, in valid UTF-8. */
typedef struct weft_scan {
    weft_slice text;
    size_t offset;
    size_t count; /* Of the entries so far. */
    char closer;
    bool broken; /* The text is not what it should be. */
} weft_scan;

/* `opener` is the bracket that `text` should start with. */
weft_scan weft_scan_open(weft_slice text, char opener);

/* Gives the next entry, whose value is not checked. A list has no keys. False at the end, or when
 * the scan is broken. */
bool weft_scan_next(weft_scan *scan, weft_slice *key, weft_slice *value);

/* The value of an object's member. It is empty if there is none. */
weft_slice weft_scan_member(weft_slice object, const char *name);

/* Appends the string that `value` spells. False if it is no string. */
bool weft_scan_string(weft_slice value, weft_text *out);

/* False if `value` is no whole number. */
bool weft_scan_integer(weft_slice value, int64_t *out);

#endif
