/* The inside of a trainer. */
#ifndef WEFT_MODELS_TRAINING_TRAINER_H
#define WEFT_MODELS_TRAINING_TRAINER_H

#include "models/training/micro_batch.h"
#include "models/training/trained.h"
#include "runtime/state.h"

#include <weft/train.h>

/* All but the tensors that a checkpoint needs, to go on as an unbroken run would. */
typedef struct weft_training_progress {
    int64_t steps, updates, examples;
    double loss_scale;    /* A power of two that keeps f16 gradients from vanishing; else 1. */
    int64_t finite_steps; /* Since that changed. */
} weft_training_progress;

/* A plan, and the arrays that it is fed from. */
typedef struct weft_pass_plan {
    weft_plan *plan;
    weft_micro_batch batch;
} weft_pass_plan;

struct weft_trainer {
    weft_model *model;
    weft_training settings; /* Its strings are in the arena, and its patterns are gone. */
    int data_groups;
    weft_trained trained;
    weft_state *state;
    weft_weights *weights;
    weft_pass_plan learning, evaluating;
    weft_plan *update;
    weft_training_progress progress;
    int lock;            /* On the folder, in the process that writes it; else -1. */
    int64_t saved_steps; /* Of the folder's checkpoint, or -1. */
    bool is_torn;        /* An update stopped between tensors. */
    weft_arena arena;
};

/* trainer.c */

weft_trainer weft_empty_trainer(weft_model *model);

/* The form points at `training`, which this fills in. */
weft_graph_form weft_trainer_form(const weft_trainer *trainer, weft_micro_shape shape, bool learns,
                                  weft_training_form *training);

/* The graph of a micro-batch. If it `learns`, its gradients go into the states. */
weft_status weft_build_training(weft_trainer *trainer, weft_micro_shape shape, bool learns,
                                weft_graph **out);
void weft_pass_plan_release(weft_pass_plan *pass);
weft_status weft_trainer_check_whole(const weft_trainer *trainer);

/* settings.c */

/* Checks and copies them, and chooses the tensors that train. */
weft_status weft_trainer_take_settings(weft_trainer *trainer, const weft_training *given);

/* For a step that is counted from 1. */
double weft_learning_rate(const weft_training *settings, int64_t step);
double weft_loss_weight(const weft_training *settings, weft_loss_part part);

/* optimizer.c */

/* Makes the states, and has the weights read them. */
weft_status weft_optimizer_create(weft_trainer *trainer);

/* Applies the summed gradients, and completes the report and the progress. */
weft_status weft_optimizer_update(weft_trainer *trainer, weft_step_report *report);

#endif
