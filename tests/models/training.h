/* Trainers for tests. Inline, as fixture.h is. */
#ifndef WEFT_TESTS_MODELS_TRAINING_H
#define WEFT_TESTS_MODELS_TRAINING_H

#include "tests/models/sequence.h"

#include <weft/train.h>

static inline weft_training fast_settings(void) {
    weft_training settings = {.size = sizeof settings};
    assert_ok(weft_training_defaults(&settings));
    settings.learning_rate = 2e-3;
    settings.eps = 1e-5; /* Rounding would otherwise steer the weights whose gradient is tiny. */
    return settings;
}

static inline weft_trainer *new_trainer(weft_model *model, weft_training settings) {
    weft_trainer *trainer = NULL;
    assert_ok(weft_trainer_create(model, &settings, &trainer));
    return trainer;
}

/* Made-up ids from number `first` on, each of which is the target of the one before. */
static inline weft_example example_at(size_t first, size_t count) {
    static int32_t ids[LONGEST_SEQUENCE];
    make_up_ids(ids, LONGEST_SEQUENCE, 5);
    return (weft_example){ids + first, ids + first + 1, count};
}

static inline weft_step_report step_on(weft_trainer *trainer, const weft_example *examples,
                                       size_t count) {
    weft_step_report report = {.size = sizeof report};
    assert_ok(weft_trainer_step(trainer, examples, count, &report));
    return report;
}

static inline weft_step_report step_on_fixture(weft_trainer *trainer, const char *fixture) {
    weft_safetensors *file = open_tensors(fixture_path(fixture, "inputs.safetensors"));
    size_t count = 0;
    const weft_tensor *inputs = weft_safetensors_tensors(file, &count);
    weft_step_report report = {.size = sizeof report};
    assert_ok(weft_trainer_step_padded(trainer, inputs, count, &report));
    weft_safetensors_destroy(file);
    return report;
}

#define assert_near(got, wanted, limit) check_near(got, wanted, limit, #got, __FILE__, __LINE__)

/* Relative to `wanted`, if that is above 1. */
static inline void check_near(double got, double wanted, double limit, const char *what,
                              const char *file, int line) {
    if (!(fabs(got - wanted) <= limit * fmax(fabs(wanted), 1)))
        fail_at(file, line, "%s is %.9g instead of %.9g", what, got, wanted);
}

static inline void assert_same_report(weft_step_report got, weft_step_report wanted) {
    assert_near(got.cross_entropy, wanted.cross_entropy, 1e-5);
    assert_near(got.balance_loss, wanted.balance_loss, 1e-5);
    assert_near(got.indexer_loss, wanted.indexer_loss, 1e-5);
    assert_near(got.gradient_norm, wanted.gradient_norm, 1e-4);
    assert_int_equal(got.scored_tokens, wanted.scored_tokens);
}

#endif
