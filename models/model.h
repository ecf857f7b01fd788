/* What scoring and generation share. */
#ifndef WEFT_MODELS_MODEL_H
#define WEFT_MODELS_MODEL_H

#include "models/builder.h"
#include "models/generation/config.h"

#include <weft/model.h>

struct weft_model {
    weft_context *context;
    weft_dtype dtype;
    const char *path;            /* The config or the description, for messages. */
    const char *folder;          /* Of the checkpoint, or where one was looked for. */
    const char *generation_path; /* Where its generation_config.json was looked for. */
    bool names_folder;           /* It is more than the place where a lone file happens to lie. */
    bool has_config;             /* The path is a config, and no description. */
    bool random_weights;
    uint64_t seed;
    weft_checkpoint *checkpoint;
    weft_status no_weights; /* Why it cannot run. */
    weft_description description;
    weft_generation_config generation;
    weft_catalog catalog;
    weft_weights *weights;          /* Null until a run needs them. */
    struct weft_forecast *forecast; /* Of a stand-in, whose plans go there instead of running. */
    bool has_fingerprint;
    uint64_t fingerprint;
    weft_arena arena;
};

/* Enters every tensor of the description in the empty catalog. */
weft_status weft_model_fill_catalog(weft_model *model);

/* New weights with all of the catalog's entries. Of random ones, a process draws its share. */
weft_status weft_model_bind_weights(weft_model *model, weft_weights **out);

/* Options with the model's weights, for the shapes of `inputs`. */
weft_status weft_model_options_for(weft_model *model, const weft_graph_form *form,
                                   const weft_tensor *inputs, size_t input_count,
                                   weft_compile_options *out);

/* Compiles one of the model's graphs, with its weights, for the shapes of `inputs`. */
weft_status weft_model_plan(weft_model *model, const weft_graph_form *form,
                            const weft_tensor *inputs, size_t input_count, weft_plan **out);

weft_graph_form weft_scoring_form(const weft_model *model, int64_t rows, bool gradients);

weft_status weft_model_check_context(const weft_model *model);
weft_status weft_model_check_id(const weft_model *model, int64_t id);
weft_status weft_model_check_ids(const weft_model *model, weft_tokens tokens);
weft_status weft_model_check_length(const weft_model *model, int64_t tokens);

#endif
