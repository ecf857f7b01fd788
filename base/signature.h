/* Tells, by their first bytes, the files that people pass by mistake. The command reads prompts and
 * traces itself and compiles this too, so it calls only the public API. */
#ifndef WEFT_BASE_SIGNATURE_H
#define WEFT_BASE_SIGNATURE_H

#include <weft/status.h>

/* So much of a file's start is enough. */
enum { WEFT_SIGNATURE_BYTES = 256 };

#define WEFT_PICKLE_NEWS                                                                   \
    "a pickle, as PyTorch saves, which weft does not load; convert it to safetensors, as " \
    "save_pretrained in transformers does"
#define WEFT_GGUF_NEWS                                                                        \
    "a GGUF checkpoint, which weft does not read; use the model that it was made from, with " \
    "config.json and safetensors"

/* What the file ought to hold. */
typedef enum weft_content {
    WEFT_CONTENT_FORMAT = 1,  /* JSON, or a binary format that has failed its own check. */
    WEFT_CONTENT_PROSE = 2,   /* Any text, which may well be HTML. */
    WEFT_CONTENT_NUMBERS = 4, /* Bare numbers, which could pass for a short signature. */
} weft_content;

/* Fails, saying what it is and what to do, if the file is known to be something else. */
weft_status weft_check_signature(const void *head, size_t size, weft_content expected);

/* Whether a file is named as a web page that was saved on purpose. */
bool weft_is_named_as_markup(const char *path);

/* The length of the UTF-8 byte-order mark at the start, or 0. */
size_t weft_byte_order_mark(const void *head, size_t size);

#endif
