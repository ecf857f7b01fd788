/* Cutting text into the words within which BPE merges. */
#ifndef WEFT_MODELS_TOKENIZER_PRETOKENIZER_H
#define WEFT_MODELS_TOKENIZER_PRETOKENIZER_H

#include "models/tokenizer/pattern.h"
#include "models/tokenizer/steps.h"

#define WEFT_MOST_STAGES 32

/* What becomes of the matches at which a text is cut. */
typedef enum weft_split_behavior {
    WEFT_SPLIT_ISOLATED,
    WEFT_SPLIT_REMOVED,
    WEFT_SPLIT_MERGED_WITH_PREVIOUS,
    WEFT_SPLIT_MERGED_WITH_NEXT,
    WEFT_SPLIT_CONTIGUOUS,
} weft_split_behavior;

/* Each stage hands pieces to the next. One step of the file may be several stages. */
typedef struct weft_stage {
    enum { WEFT_STAGE_SPLIT, WEFT_STAGE_MARK_SPACES, WEFT_STAGE_SPELL_BYTES } kind;
    pcre2_code *pattern;
    weft_split_behavior behavior;
    bool invert;
    weft_metaspace spaces; /* ByteLevel's prefix space is the case where the mark is a space. */
} weft_stage;

typedef struct weft_pretokenizer {
    weft_stage stages[WEFT_MOST_STAGES];
    size_t count;
    bool byte_level;
    weft_arena strings;
} weft_pretokenizer;

weft_status weft_pretokenizer_read(const json_t *file, weft_pretokenizer *pretokenizer);
void weft_pretokenizer_release(weft_pretokenizer *pretokenizer);

/* One thread's use of a pre-tokenizer. Set the first three members, and initialise the matcher. */
typedef struct weft_word_stream {
    const weft_pretokenizer *pretokenizer;
    weft_status (*on_word)(void *user, weft_slice word);
    void *user;
    bool continues;  /* The text follows another, so nothing is put before it. */
    bool past_start; /* Something of the text lies before the piece at hand. */
    weft_matcher matcher;
    weft_text rewritten[WEFT_MOST_STAGES];
} weft_word_stream;

/* Reports each word of `text`, which is valid UTF-8, in order. */
weft_status weft_word_stream_feed(weft_word_stream *stream, weft_slice text);
void weft_word_stream_release(weft_word_stream *stream);

#endif
