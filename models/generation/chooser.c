#include "models/generation/chooser.h"

#include "base/random.h"
#include "models/generation/logits.h"
#include "models/generation/penalty.h"
#include "models/generation/sampler.h"

#include <math.h>
#include <string.h>

typedef struct row_state {
    weft_seen_ids seen;
    size_t counted, hashed; /* The row's ids that `seen` and `history` know of. */
    uint64_t history;       /* A hash of those and of the prefix. */
    uint64_t repeat;        /* How many earlier rows began alike. */
} row_state;

struct weft_chooser {
    const weft_request *request;
    int64_t vocabulary;
    row_state *rows;
    weft_sampler *sampler; /* Null if greedy. */
    float *penalised;      /* Null without a penalty. */
};

static void extend_history(row_state *state, weft_tokens ids, size_t first) {
    for (size_t i = first; i < ids.count; i++) {
        uint64_t mixed = state->history ^ (uint64_t)ids.ids[i];
        state->history = weft_random_bits(&mixed);
    }
}

/* A row draws what it would draw alone or unbroken, unless it repeats an earlier row. */
static void start_histories(weft_chooser *chooser) {
    const weft_request *request = chooser->request;
    for (size_t row = 0; row < request->count; row++) {
        row_state *state = &chooser->rows[row];
        if (request->options.prefix)
            extend_history(state, weft_cache_tokens(request->options.prefix, row), 0);
        extend_history(state, request->prompts[row], 0);
        state->hashed = request->prompts[row].count;
        for (size_t earlier = row; earlier-- > 0 && !state->repeat;)
            if (chooser->rows[earlier].history == state->history)
                state->repeat = chooser->rows[earlier].repeat + 1;
    }
}

weft_status weft_chooser_create(const weft_request *request, weft_chooser **out) {
    weft_status status = WEFT_OK;
    weft_chooser *chooser = NULL;
    WEFT_ALLOC(chooser, 1);
    chooser->request = request;
    chooser->vocabulary = request->model->description.vocabulary;
    WEFT_ALLOC(chooser->rows, request->count);
    if (request->sampling.repetition_penalty != 1)
        WEFT_ALLOC(chooser->penalised, (size_t)chooser->vocabulary);
    if (request->sampling.do_sample) {
        WEFT_TRY(weft_sampler_create(&request->sampling, chooser->vocabulary, &chooser->sampler));
        start_histories(chooser);
    }
    *out = chooser;
    chooser = NULL;
done:
    weft_chooser_destroy(chooser);
    return status;
}

void weft_chooser_destroy(weft_chooser *chooser) {
    if (!chooser)
        return;
    for (size_t row = 0; chooser->rows && row < chooser->request->count; row++)
        weft_seen_release(&chooser->rows[row].seen);
    weft_sampler_destroy(chooser->sampler);
    free(chooser->rows);
    free(chooser->penalised);
    free(chooser);
}

static weft_status find_best(const weft_chooser *chooser, const float *logits, int32_t *out) {
    const weft_model *model = chooser->request->model;
    *out = (int32_t)weft_argmax(logits, chooser->vocabulary);
    WEFT_EXPECT(*out >= 0, WEFT_E_RANGE,
                "%s: the logits are NaN: the weights are damaged, or %s is too narrow for them",
                model->path, weft_dtype_name(model->dtype));
    return WEFT_OK;
}

static weft_status process(const weft_chooser *chooser, size_t row, weft_tokens ids,
                           float *logits) {
    const weft_generate_options *options = &chooser->request->options;
    int32_t best = 0;
    if (options->processor_count == 0)
        return WEFT_OK;
    WEFT_RETURN_IF(find_best(chooser, logits, &best)); /* So that the blame is put right. */
    for (size_t i = 0; i < options->processor_count; i++) {
        const weft_logits_processor *processor = &options->processors[i];
        WEFT_RETURN_IF(weft_status_wrap(processor->run(processor->user, row, ids, logits),
                                        "logits processor %zu", i + 1));
    }
    best = (int32_t)weft_argmax(logits, chooser->vocabulary);
    WEFT_EXPECT(best >= 0, WEFT_E_RANGE, "the logits processors left a NaN");
    WEFT_EXPECT(logits[best] > -INFINITY, WEFT_E_RANGE,
                "the logits processors ruled out every token");
    return WEFT_OK;
}

/* On a copy, as the stopping criteria see the logits without it. */
static weft_status penalise(weft_chooser *chooser, row_state *state, weft_tokens ids,
                            const float *logits) {
    for (; state->counted < ids.count; state->counted++)
        WEFT_RETURN_IF(weft_seen_add(&state->seen, chooser->vocabulary, ids.ids[state->counted]));
    memcpy(chooser->penalised, logits, (size_t)chooser->vocabulary * sizeof *logits);
    weft_penalise(&state->seen, (float)chooser->request->sampling.repetition_penalty,
                  chooser->penalised);
    return WEFT_OK;
}

weft_status weft_choose(weft_chooser *chooser, size_t row, weft_tokens ids, float *logits,
                        int32_t *out) {
    const weft_request *request = chooser->request;
    row_state *state = &chooser->rows[row];
    WEFT_RETURN_IF(process(chooser, row, ids, logits));
    if (chooser->penalised) {
        WEFT_RETURN_IF(penalise(chooser, state, ids, logits));
        logits = chooser->penalised;
    }
    WEFT_RETURN_IF(find_best(chooser, logits, out));
    if (!chooser->sampler)
        return WEFT_OK;
    extend_history(state, ids, state->hashed);
    state->hashed = ids.count;
    *out = weft_sample(chooser->sampler, logits, *out,
                       weft_uniform_at(request->sampling.seed, state->repeat, state->history));
    return WEFT_OK;
}
