/* Language models: opening and scoring. See docs/models.md and docs/descriptions.md.
 *
 * One thread uses a model at a time, but two models on two threads may share a context. Destroy a
 * model before its context; outputs depend on neither. See also weft.h. */
#ifndef WEFT_MODEL_H
#define WEFT_MODEL_H

#include <weft/runtime.h>

typedef struct weft_model weft_model;

typedef struct weft_model_options {
    size_t size;
    weft_dtype dtype;       /* Of activations and the cache. Default: bf16 on CUDA, else f32. */
    const char *checkpoint; /* A folder to read the weights from, instead of the model's own. */
    bool random_weights;    /* Read no checkpoint, and draw the weights from `seed`. */
    uint64_t seed;
    bool fp8_forward_only; /* With `fp8`: gradients have the products of `dtype`. */
    /* "current", "delayed" or "mxfp8" gives dense attention 8-bit products in training and scoring,
     * though not where it reads a cache, and never in cached generation. See docs/fp8.md. */
    const char *fp8;
} weft_model_options;

/* Whether `path` is meant for weft_model_open rather than weft_graph_load. It fails for a path
 * that is neither a folder nor a file holding a JSON object. */
WEFT_API weft_status weft_model_probe(const char *path, bool *out);

/* Opens a checkpoint folder, a weft-model/1 description or a config.json. Weights are mapped and
 * their names and shapes checked, but they are not read until a run needs them. A model that has no
 * weights can still be described and measured. With a null `context` it can only be described.
 * The files must not change while it is open. */
WEFT_API weft_status weft_model_open(weft_context *context, const char *path,
                                     const weft_model_options *options, weft_model **out);
WEFT_API void weft_model_destroy(weft_model *model);

/* The model as weft-model/1 JSON, which names its checkpoint. Free the text with weft_free. */
WEFT_API weft_status weft_model_describe(const weft_model *model, char **out);

/* Where tokenizer.json would be: the checkpoint's folder, else the one that holds the model. */
WEFT_API const char *weft_model_folder(const weft_model *model);

WEFT_API weft_dtype weft_model_dtype(const weft_model *model);
WEFT_API int64_t weft_model_vocabulary_size(const weft_model *model);

/* The most tokens that a sequence may have. */
WEFT_API int64_t weft_model_context_length(const weft_model *model);

/* Host tensors that a run made. */
typedef struct weft_outputs weft_outputs;

/* Scores a batch. The inputs are contiguous host tensors [B,S] of any integer dtype: "input_ids",
 * and optionally "attention_mask" (0 is padding) and "labels" (not shifted; -100 is skipped).
 * Others are ignored. The outputs are "logits", f32 [B,S,V], and with labels "loss", f32 []. */
WEFT_API weft_status weft_model_run(weft_model *model, const weft_tensor *inputs,
                                    size_t input_count, weft_outputs **out);

/* The same, and it needs labels. It also gives the loss's gradient for each stored tensor NAME that
 * the model uses: "grad.NAME", in f32 and in the layout of the checkpoint. */
WEFT_API weft_status weft_model_differentiate(weft_model *model, const weft_tensor *inputs,
                                              size_t input_count, weft_outputs **out);

WEFT_API const weft_tensor *weft_outputs_tensors(const weft_outputs *outputs, size_t *count);
WEFT_API void weft_outputs_destroy(weft_outputs *outputs);

/* Token ids. It owns nothing. */
typedef struct weft_tokens {
    const int32_t *ids;
    size_t count;
} weft_tokens;

/* The ids that end a text. They live as long as the model. */
WEFT_API weft_tokens weft_model_end_ids(const weft_model *model);

#endif
