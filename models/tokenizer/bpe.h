/* Byte-pair merging within a word. */
#ifndef WEFT_MODELS_TOKENIZER_BPE_H
#define WEFT_MODELS_TOKENIZER_BPE_H

#include "base/json.h"
#include "models/tokenizer/vocabulary.h"

typedef struct weft_bpe {
    weft_vocabulary vocabulary;
    struct weft_merge *merges; /* A hash table, keyed by the pair of ids. */
    size_t merge_mask;
    /* Whether any merge joins a token that ends in one byte to one that starts with another. */
    bool joins[256][256];
    int32_t byte_ids[256]; /* With byte_fallback, these spell a character without a token. Or -1. */
    int32_t unknown;       /* Stands for any other character. If -1, that is dropped. */
    bool fuse_unknown, ignore_merges;
} weft_bpe;

/* Refuses a "model" that is not plain BPE. */
weft_status weft_bpe_check_kind(const json_t *model);

/* The model's "vocab" and "merges" come as JSON source. */
weft_status weft_bpe_read(const json_t *model, weft_slice vocabulary, weft_slice merges,
                          weft_bpe *bpe);
void weft_bpe_release(weft_bpe *bpe);

struct weft_symbol {
    int32_t id;             /* -1 once merged into its left neighbour. */
    int32_t previous, next; /* Positions, or -1 at the word's ends. */
};

/* One thread's working memory, which serves word after word. */
typedef struct weft_bpe_scratch {
    WEFT_ARRAY(struct weft_symbol) symbols; /* Of the part of a word that is not yet merged. */
    unsigned char last_byte;                /* Of the last one's token. */
    WEFT_ARRAY(uint64_t) heap; /* Possible merges, as rank << 32 | position, least first. */
} weft_bpe_scratch;

/* Appends the ids of a word, which may be a whole document. Takes n log n time. */
weft_status weft_bpe_encode(const weft_bpe *bpe, weft_slice word, weft_bpe_scratch *scratch,
                            weft_id_list *ids);
void weft_bpe_scratch_release(weft_bpe_scratch *scratch);

#endif
