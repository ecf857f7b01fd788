/* Through the public API: a decode step is one graph launch and one wait on each rank, a training
 * step one of each for every micro-batch and for the update, and neither changes a bit. */
#include "runtime/context.h"
#include "tests/cuda/replayed.h"
#include "tests/models/training.h"

typedef struct model_case {
    const char *name, *fixture;
    int ranks;
} model_case;

static const model_case decoders[] = {
    {"dense", "llama_tied_bf16", 1}, {"dense on two ranks", "llama_tied_bf16", 2},
    {"experts", "qwen3_moe", 1},     {"experts on two ranks", "qwen3_moe", 2},
    {"sparse", "glm_moe_dsa", 1},    {"sparse on two ranks", "glm_moe_dsa", 2},
};

static const model_case learners[] = {
    {"training", "llama_tied_bf16", 1},
    {"training on two ranks", "llama_tied_bf16", 2},
    {"training experts", "qwen3_moe", 1},
    {"training sparse attention and experts on two ranks", "glm_moe_dsa", 2},
};

static test_model open_row(const model_case *row) {
    if (!ranks_available(row->ranks))
        skip();
    return open_model_on("cuda", row->ranks, fixture_model(row->fixture),
                         (weft_model_options){.dtype = WEFT_F32});
}

/* The prefill is step 0. One row enters a new page that is at hand, and later the other needs one
 * that the cache lacks. */
enum { ROWS = 2, STEPS = 13, NEW_PAGE_STEP = 4, GROWTH_STEP = 11 };

typedef struct watch {
    int ranks, steps;
    size_t logit_count;
    float logits[STEPS][ROWS * LARGEST_VOCABULARY];
    gpusim_counters counted[STEPS][2];
} watch;

static weft_status watch_step(void *user, const weft_tokens *rows, size_t count,
                              const float *logits, bool *stop) {
    (void)rows, (void)count;
    watch *w = user;
    const gpusim_api *simulator = gpusim_open();
    memcpy(w->logits[w->steps], logits, w->logit_count * sizeof *logits);
    for (int rank = 0; simulator && rank < w->ranks; rank++)
        w->counted[w->steps][rank] = simulator->counters(rank);
    if (simulator)
        simulator->reset_counters();
    *stop = ++w->steps == STEPS;
    return WEFT_OK;
}

/* The cache is sized for its first tokens and some spare ones, and then nearly filled. */
static weft_cache *read_prefix(test_model opened, const int32_t *ids, weft_tokens prompts[ROWS]) {
    enum { PAGE_PER_RANK = 64, SPARE_TOKENS = 256 };
    int64_t page = (int64_t)PAGE_PER_RANK * opened.context->ranks;
    int64_t room = weft_round_up(2 + SPARE_TOKENS, page);
    weft_cache *cache = new_cache(opened.model, ROWS);
    assert_ok(weft_cache_read(cache, (weft_tokens[]){{ids, 2}, {ids, 2}}, ROWS, NULL, NULL));
    weft_tokens rest[] = {{ids, (size_t)(room - page - 2)}, {ids, (size_t)(room - 2 * page - 2)}};
    assert_ok(weft_cache_read(cache, rest, ROWS, NULL, NULL));
    prompts[0] = (weft_tokens){ids, (size_t)(page - GROWTH_STEP + 1)};
    prompts[1] = (weft_tokens){ids, (size_t)(page - NEW_PAGE_STEP + 1)};
    return cache;
}

static void generate(test_model opened, const weft_cache *prefix, const weft_tokens *prompts,
                     watch *w) {
    *w = (watch){weft_context_ranks(opened.context),
                 .logit_count = ROWS * (size_t)weft_model_vocabulary_size(opened.model)};
    weft_generation *generation = NULL;
    weft_generate_options options = {.size = sizeof options,
                                     .ignore_eos = true,
                                     .prefix = prefix,
                                     .criteria = &(weft_stopping_criterion){watch_step, w},
                                     .criterion_count = 1};
    assert_ok(weft_generate(opened.model, prompts, ROWS, STEPS, &options, &generation));
    assert_int_equal(w->steps, STEPS);
    weft_generation_destroy(generation);
}

/* Growing copies each tensor of the cache, and waits for that. */
static void check_step(int step, gpusim_counters counted) {
    assert_int_equal(counted.allocations > 0, step == GROWTH_STEP);
    counted.host_syncs -= counted.allocations;
    counted.direct_copies -= 2 * counted.allocations;
    if (!only_replayed(counted, 1))
        fail_at(__FILE__, __LINE__, "step %d is more than one graph launch and one wait", step);
}

static void a_decode_step_is_one_graph(void **state) {
    static watch replayed, direct;
    const model_case *row = *state;
    test_model opened = open_row(row);
    int32_t ids[LONGEST_SEQUENCE];
    weft_tokens prompts[ROWS];
    make_up_ids(ids, LONGEST_SEQUENCE, 1);
    weft_cache *prefix = read_prefix(opened, ids, prompts);
    generate(opened, prefix, prompts, &replayed);
    opened.context->options.no_replay = true;
    generate(opened, prefix, prompts, &direct);
    assert_memory_equal(replayed.logits, direct.logits, sizeof direct.logits);
    for (int step = 2; gpusim_open() && step < STEPS; step++)
        for (int rank = 0; rank < row->ranks; rank++) {
            check_step(step, replayed.counted[step][rank]);
            assert_int_equal(direct.counted[step][rank].graph_launches, 0);
        }
    weft_cache_destroy(prefix);
    close_model(opened);
}

enum { MICRO_BATCHES = 2, TRAINING_STEPS = 3 };

static void train(test_model opened, bool replays, double results[TRAINING_STEPS][2]) {
    const gpusim_api *simulator = gpusim_open();
    opened.context->options.no_replay = !replays;
    weft_trainer *trainer = new_trainer(opened.model, fast_settings());
    for (size_t step = 0; step < TRAINING_STEPS; step++) {
        weft_example examples[MICRO_BATCHES] = {example_at(step, 8), example_at(30 + step, 8)};
        if (simulator)
            simulator->reset_counters();
        weft_step_report report = step_on(trainer, examples, MICRO_BATCHES);
        results[step][0] = report.loss;
        results[step][1] = report.gradient_norm;
        for (int rank = 0; simulator && step && rank < opened.context->ranks; rank++)
            assert_int_equal(only_replayed(simulator->counters(rank), MICRO_BATCHES + 1), replays);
    }
    weft_trainer_destroy(trainer);
}

static void a_training_step_is_a_graph_for_each_part(void **state) {
    double replayed[TRAINING_STEPS][2], direct[TRAINING_STEPS][2];
    test_model opened = open_row(*state);
    train(opened, true, replayed);
    train(opened, false, direct);
    assert_memory_equal(replayed, direct, sizeof direct);
    close_model(opened);
}

int main(void) {
    return RUN_TABLE(decoders, a_decode_step_is_one_graph) +
           RUN_TABLE(learners, a_training_step_is_a_graph_for_each_part);
}
