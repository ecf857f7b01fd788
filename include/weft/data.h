/* Training data: Megatron's indexed data sets, and the examples drawn from them. See docs/data.md.
 *
 * Any number of threads and loaders may share a data set. A loader is for one thread at a time. See
 * also weft.h. */
#ifndef WEFT_DATA_H
#define WEFT_DATA_H

#include <weft/runtime.h>
#include <weft/tokenizer.h>

#define WEFT_UNSCORED (-100)

/* One sequence to learn from. It owns nothing. */
typedef struct weft_example {
    const int32_t *ids;
    const int32_t *targets; /* The token that should follow each id, or WEFT_UNSCORED. */
    size_t count;
    /* Where further documents start: rising, above 0 and below `count`. A token sees only its own
     * document, and positions count from that one's start. Where some examples have them, give
     * the others an empty list and not null: their steps then share a plan. */
    const int32_t *document_starts;
    size_t document_start_count;
} weft_example;

typedef struct weft_dataset weft_dataset;

/* Maps and checks PREFIX.idx and PREFIX.bin. The prefix may end in either extension. The files
 * must not change while it is open. */
WEFT_API weft_status weft_dataset_open(const char *prefix, weft_dataset **out);
WEFT_API void weft_dataset_destroy(weft_dataset *dataset);

typedef struct weft_loader weft_loader;

typedef struct weft_loader_options {
    size_t size;
    int64_t sequence_length; /* Of an example. Default: what the data set was packed for. */
    uint64_t seed;
    bool in_order;       /* Shuffle nothing, as for validation. */
    bool mask_documents; /* Give examples their document starts. */
    /* For a packed data set that does not record its documents: the ids that end one. */
    const int32_t *end_ids;
    size_t end_id_count;
} weft_loader_options;

/* The sequence length that a data set was packed for, or 0 if its sequences differ in length. */
WEFT_API int64_t weft_dataset_packed_length(const weft_dataset *dataset);

/* The data set and the context must outlive the loader. In a world, every process makes the same
 * calls. The context may be null for a lone process. */
WEFT_API weft_status weft_loader_create(weft_context *context, const weft_dataset *dataset,
                                        const weft_loader_options *options, weft_loader **out);
WEFT_API void weft_loader_destroy(weft_loader *loader);

/* The examples in one pass over the data. */
WEFT_API int64_t weft_loader_epoch_size(const weft_loader *loader);

/* Equal for loaders that give the same examples in the same order, wherever their files lie. */
WEFT_API uint64_t weft_loader_fingerprint(const weft_loader *loader);

/* Gives `count` examples from number `first` on. The numbers run on through the epochs, each of
 * which has its own order. The examples last until the next call. */
WEFT_API weft_status weft_loader_read(weft_loader *loader, int64_t first, size_t count,
                                      const weft_example **out);

typedef enum weft_input_format {
    WEFT_INPUT_AUTO,       /* JSON Lines or text, by name and content. Doubt is an error. */
    WEFT_INPUT_JSON_LINES, /* An object on each line is a document. */
    WEFT_INPUT_TEXT,       /* The file is one document. */
    WEFT_INPUT_PARAGRAPHS, /* Blank lines part the documents. */
    WEFT_INPUT_LINES,      /* Each line that is not blank is a document. */
} weft_input_format;

typedef struct weft_pack_options {
    size_t size;
    weft_input_format format;
    const char *text_field; /* Default "text". */
    /* Both, instead of a text field. The prompt is not scored. */
    const char *prompt_field, *answer_field;
    weft_start_token start_token;
    bool special_as_text;
    bool ends_documents; /* With `end_id`. */
    int32_t end_id;
    /* If set, the documents run together and are cut into sequences of one token more than this. */
    int64_t sequence_length;
    int threads; /* Default: the cores. The files do not depend on it. */
    /* The unit is a byte of input. It is also called while a pipe is silent. */
    weft_progress_fn progress;
    void *user;
} weft_pack_options;

typedef struct weft_pack_summary {
    size_t size;
    int64_t documents;                        /* That were read. */
    int64_t sequences, tokens, scored_tokens; /* That were written. */
    int64_t dropped_tokens;                   /* At the end, too few for a sequence. */
} weft_pack_summary;

/* Tokenises the files, of which "-" is standard input, into the data set `prefix`. After a failure,
 * a data set that was there is as it was. The summary may be null. */
WEFT_API weft_status weft_pack(const weft_tokenizer *tokenizer, const char *const *inputs,
                               size_t input_count, const char *prefix,
                               const weft_pack_options *options, weft_pack_summary *summary);

#endif
