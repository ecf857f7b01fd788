#include "models/training/trainer.h"

#include <float.h>
#include <math.h>

weft_status weft_training_defaults(weft_training *settings) {
    weft_training defaults = {.learning_rate = 2e-5,
                              .beta1 = 0.9,
                              .beta2 = 0.95,
                              .eps = 1e-8,
                              .clip_norm = 1,
                              .micro_batch_size = 1};
    return weft_status_wrap(weft_struct_write(settings, &defaults, sizeof defaults), "settings");
}

static weft_status check_values(const weft_training *s) {
    const struct {
        const char *name;
        double value, least, most;
    } limits[] = {
        {"learning_rate", s->learning_rate, 0, FLT_MAX},
        {"min_learning_rate", s->min_learning_rate, 0, s->learning_rate},
        {"schedule", s->schedule, WEFT_RATE_CONSTANT, WEFT_RATE_COSINE},
        {"warmup_steps", (double)s->warmup_steps, 0, INFINITY},
        {"total_steps", (double)s->total_steps, s->schedule == WEFT_RATE_COSINE, INFINITY},
        {"eps", s->eps, FLT_MIN, FLT_MAX},
        {"weight_decay", s->weight_decay, 0, FLT_MAX},
        {"clip_norm", s->clip_norm, 0, FLT_MAX},
        {"balance_weight", s->balance_weight, 0, FLT_MAX},
        {"indexer_weight", s->indexer_weight, 0, FLT_MAX},
        {"micro_batch_size", (double)s->micro_batch_size, 1, INT32_MAX},
    };
    for (size_t i = 0; i < WEFT_COUNT(limits); i++)
        WEFT_EXPECT(limits[i].value >= limits[i].least && limits[i].value <= limits[i].most,
                    WEFT_E_RANGE, "%s must be from %g to %g, not %g", limits[i].name,
                    limits[i].least, limits[i].most, limits[i].value);
    WEFT_EXPECT(s->beta1 >= 0 && s->beta1 < 1 && s->beta2 >= 0 && s->beta2 < 1, WEFT_E_RANGE,
                "the betas must be from 0 and below 1, not %g and %g", s->beta1, s->beta2);
    for (size_t i = 0; i < s->frozen_count; i++)
        WEFT_EXPECT(s->frozen && s->frozen[i], WEFT_E_INVALID, "frozen pattern %zu is null", i + 1);
    WEFT_EXPECT(s->folder ? *s->folder : !s->resume, WEFT_E_INVALID,
                "checkpoints need the name of a folder");
    WEFT_EXPECT(!s->folder || !s->data_id || weft_json_can_hold(s->data_id), WEFT_E_INVALID,
                "data_id must be UTF-8, since checkpoints hold it");
    return WEFT_OK;
}

static weft_status check_parts(const weft_trainer *trainer) {
    const weft_description *description = &trainer->model->description;
    bool has_experts = false, has_indexer = false;
    for (int64_t i = 0; i < description->layer_count; i++) {
        const weft_block *attention = &description->layers[i]->attention;
        has_experts |= description->layers[i]->feed_forward.kind == &weft_experts_feed_forward;
        has_indexer |= attention->kind->selection(attention->settings) == WEFT_OWN_SELECTION;
    }
    WEFT_EXPECT(has_experts || trainer->settings.balance_weight == 0, WEFT_E_INVALID,
                "%s has no experts, and so no balance loss", trainer->model->path);
    WEFT_EXPECT(has_indexer || trainer->settings.indexer_weight == 0, WEFT_E_INVALID,
                "%s has no indexer, and so no indexer loss", trainer->model->path);
    return WEFT_OK;
}

weft_status weft_trainer_take_settings(weft_trainer *trainer, const weft_training *given) {
    weft_training *settings = &trainer->settings;
    settings->size = sizeof *settings;
    WEFT_RETURN_IF(weft_training_defaults(settings));
    WEFT_RETURN_IF(weft_options_read(settings, sizeof *settings, given));
    WEFT_RETURN_IF(check_values(settings));
    WEFT_RETURN_IF(check_parts(trainer));
    WEFT_RETURN_IF(weft_trained_choose(trainer->model, settings, &trainer->trained));
    settings->frozen = NULL;
    settings->frozen_count = 0;
    const char *folder = settings->folder;
    settings->folder = folder ? weft_arena_format(&trainer->arena, "%s", folder) : NULL;
    settings->data_id =
        weft_arena_format(&trainer->arena, "%s", settings->data_id ? settings->data_id : "");
    return settings->data_id && !folder == !settings->folder ? WEFT_OK : weft_out_of_memory();
}

double weft_learning_rate(const weft_training *s, int64_t step) {
    if (step <= s->warmup_steps)
        return s->learning_rate * (double)step / (double)s->warmup_steps;
    if (s->schedule == WEFT_RATE_CONSTANT)
        return s->learning_rate;
    if (step > s->total_steps)
        return s->min_learning_rate;
    double done = (double)(step - 1 - s->warmup_steps) / (double)(s->total_steps - s->warmup_steps);
    return s->min_learning_rate +
           (s->learning_rate - s->min_learning_rate) * (1 + cos(M_PI * done)) / 2;
}

double weft_loss_weight(const weft_training *settings, weft_loss_part part) {
    const double weights[] = {1, settings->balance_weight, settings->indexer_weight};
    return weights[part];
}
