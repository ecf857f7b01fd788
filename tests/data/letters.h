/* Data sets of letters. Names are relative to the scratch folder. */
#ifndef WEFT_TESTS_DATA_LETTERS_H
#define WEFT_TESTS_DATA_LETTERS_H

#include "base/file.h"
#include "tests/support/testing.h"

#include <weft/data.h>

/* Ids 0 to 29 are these characters. With `has_start`, a text starts with ^. */
#define LETTERS ".abcdefghijklmnopqrstuvwxyz \n^"
weft_tokenizer *letter_tokenizer(int vocabulary, bool has_start);

/* Writes `text` to the file `input`, and packs that. Each document ends with a full stop. */
weft_status pack_letters(const char *input, const char *text, const char *prefix,
                         weft_pack_options options, weft_pack_summary *summary);

const char *fixture_path(const char *name);

/* Copies a fixture's .bin and .idx. */
void copy_fixture(const char *name, const char *prefix);

/* Overwrites some bytes of a file, which may grow. */
void patch(const char *file, long offset, const void *bytes, size_t size);

/* Examples as "ab|c>b-d cd>de": ids with a bar before each start, and targets or a dash. */
const char *spell(weft_loader *loader, int64_t first, size_t count);

/* The same for the first epoch of a data set. */
const char *spell_epoch(const char *path, weft_loader_options options);

/* The files in a folder that match a pattern. */
size_t count_files(const char *pattern);

#endif
