/* Fine-tuning a model. See docs/training.md.
 *
 * Using a trainer counts as using its model, and in a world every process makes the same calls.
 * Destroy a trainer before its model. See also weft.h. */
#ifndef WEFT_TRAIN_H
#define WEFT_TRAIN_H

#include <weft/data.h>
#include <weft/model.h>

/* It has its own copy of the weights that it trains. The model stays as it was opened. */
typedef struct weft_trainer weft_trainer;

/* What the rate does after its warm-up. */
typedef enum weft_rate_schedule {
    WEFT_RATE_CONSTANT,
    WEFT_RATE_COSINE, /* It falls towards min_learning_rate, over total_steps. */
} weft_rate_schedule;

/* Zero is no default here: start from weft_training_defaults, which null stands for. */
typedef struct weft_training {
    size_t size;
    double learning_rate, min_learning_rate;
    weft_rate_schedule schedule;
    int64_t warmup_steps, total_steps;
    double beta1, beta2, eps, weight_decay; /* Of AdamW. Only matrices decay. */
    double clip_norm;                       /* 0 for none. */
    /* The weights of the other parts of the loss. An indexer trains only if its part has one. */
    double balance_weight, indexer_weight;

    int64_t micro_batch_size;  /* The examples that each data group takes at once. */
    bool recompute;            /* Keep little of each layer for the backward pass. */
    const char *const *frozen; /* Shell patterns for the names of stored tensors. */
    size_t frozen_count;

    const char *folder;  /* For its checkpoints alone. It must hold no model, unless to resume. */
    bool resume;         /* Go on from the folder's checkpoint, if it has one. */
    const char *data_id; /* Names the examples and their order. Resuming refuses another. */
} weft_training;

/* Set `size` first. */
WEFT_API weft_status weft_training_defaults(weft_training *settings);

/* As weft_model_check_fit, for steps of so many examples of that length. Call it before
 * weft_trainer_create, which loads the weights. */
WEFT_API weft_status weft_training_check_fit(weft_model *model, const weft_training *settings,
                                             size_t examples, int64_t length);

/* It copies the settings. */
WEFT_API weft_status weft_trainer_create(weft_model *model, const weft_training *settings,
                                         weft_trainer **out);
WEFT_API void weft_trainer_destroy(weft_trainer *trainer);

/* Losses are those before the update. */
typedef struct weft_step_report {
    size_t size;
    double loss; /* The weighted sum of the next three. */
    double cross_entropy, balance_loss, indexer_loss;
    int64_t tokens, scored_tokens;
    /* An evaluation leaves these 0. */
    bool skipped;         /* The gradient was not finite, so nothing was updated. */
    double gradient_norm; /* Before clipping. */
    double learning_rate;
} weft_step_report;

/* One update from all the examples. They may differ in length, but a step is planned anew if its
 * longest differs from the last step's. `report` may be null, here and below. After a failure, the
 * step can be tried again unless the update itself was cut short. Outside a world no cancellation
 * does that: one that comes during the update is left for the next call. */
WEFT_API weft_status weft_trainer_step(weft_trainer *trainer, const weft_example *examples,
                                       size_t count, weft_step_report *report);

/* The same for the rows of a batch as weft_model_run takes it. Labels default to the ids. */
WEFT_API weft_status weft_trainer_step_padded(weft_trainer *trainer, const weft_tensor *inputs,
                                              size_t input_count, weft_step_report *report);

/* The losses under the present weights. Nothing changes. */
WEFT_API weft_status weft_trainer_evaluate(weft_trainer *trainer, const weft_example *examples,
                                           size_t count, weft_step_report *report);

typedef struct weft_training_state {
    size_t size;
    int64_t steps, examples; /* So far, with skipped steps and those before resuming. */
    int64_t trained_parameters, frozen_parameters;
    int64_t quantised_parameters, idle_indexer_parameters; /* Among the frozen ones. */
} weft_training_state;

WEFT_API weft_status weft_trainer_state(const weft_trainer *trainer, weft_training_state *state);

/* Moves the end of the schedule, as for one that follows from what a resumed run has left. */
WEFT_API weft_status weft_trainer_set_total_steps(weft_trainer *trainer, int64_t total_steps);

/* Writes a checkpoint to the folder, which weft_model_open and transformers take as a model. The
 * last one stays whole until this one is. It resumes on any device and rank count. */
WEFT_API weft_status weft_trainer_save(weft_trainer *trainer);

#endif
