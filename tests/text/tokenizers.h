/* The tokenizers of tests/fixtures/tokenizers, by file name. */
#ifndef WEFT_TESTS_TEXT_TOKENIZERS_H
#define WEFT_TESTS_TEXT_TOKENIZERS_H

#include "base/json.h"
#include "tests/support/testing.h"

#include <weft/tokenizer.h>

json_t *read_fixture(const char *name);
weft_tokenizer *load_fixture(const char *name);

/* Saves `file` as a tokenizer.json, releases it, and loads its folder. */
weft_status load_json(json_t *file, weft_tokenizer **out);

/* All the text that a decoder gives for the ids. */
const char *decode(const weft_tokenizer *tokenizer, const int32_t *ids, size_t count,
                   const weft_decoder_options *options);

#endif
