/* What the trace shows of long generations: memory, traffic and compiling. */
#include "tests/models/sequence.h"
#include "tests/support/trace_reader.h"

enum { LONG = 4096 };

static int32_t ids[LONG];

static test_model open_traced(const char *example, int ranks) {
    return open_model_with((weft_context_options){.device = "cpu", .ranks = ranks, .trace = true},
                           source_path(text_of("examples/%s.json", example)),
                           (weft_model_options){.random_weights = true});
}

static int64_t bytes_sent_by_a_step(test_model opened, weft_cache *cache, int64_t position) {
    weft_tokens before = {ids, (size_t)(position - weft_cache_tokens(cache, 0).count)};
    float logits[LARGEST_VOCABULARY];
    assert_ok(weft_cache_read(cache, &before, 1, NULL, NULL));
    int64_t sent = trace_total(opened.context, "comm", 1, "bytes");
    assert_ok(weft_cache_read(cache, &(weft_tokens){ids, 1}, 1, NULL, logits));
    return trace_total(opened.context, "comm", 1, "bytes") - sent;
}

/* Its layers cache so many numbers for each token. */
typedef struct example {
    const char *name;
    int numbers;
} example;

static const example examples[] = {{"tiny-llama", 4 * 2 * 2 * 32},
                                   {"sink-sparse-moe", 2 * (64 + 16 + 32)}};

static void ranks_share_the_cache_and_never_send_it(void **state) {
    enum { RANKS = 4 };
    const example *row = *state;
    test_model opened = open_traced(row->name, RANKS);
    weft_cache *cache = new_cache(opened.model, 1);
    int64_t early = bytes_sent_by_a_step(opened, cache, 100);
    assert_true(early > 0);
    assert_int_equal(bytes_sent_by_a_step(opened, cache, LONG - 1), early);
    int64_t share = (int64_t)sizeof(float) * LONG * row->numbers / RANKS;
    for (int rank = 0; rank < RANKS; rank++)
        assert_in_range(trace_peak(opened.context, "cache", rank), share, share + share / 10);
    weft_cache_destroy(cache);
    close_model(opened);
}

typedef struct watch {
    weft_context *context;
    int tokens;
    const char *compiled, *passes;
} watch;

/* The second token is the first that a decode step makes. */
static bool look_after_the_first_step(void *user, size_t row, int32_t id) {
    (void)row, (void)id;
    watch *w = user;
    if (++w->tokens == 2) {
        w->compiled = trace_list(w->context, "compile", 0, NULL);
        w->passes = trace_list(w->context, "pass", 0, NULL);
    }
    return true;
}

static void a_thousand_steps_replay_one_plan(void **state) {
    test_model opened = open_traced(((const example *)*state)->name, 1);
    watch w = {opened.context};
    weft_generate_options options = {.size = sizeof options,
                                     .ignore_eos = true,
                                     .on_token = look_after_the_first_step,
                                     .user = &w};
    weft_generation *generation = NULL;
    assert_ok(weft_generate(opened.model, &(weft_tokens){ids, 5}, 1, 1001, &options, &generation));
    assert_int_equal(w.tokens, 1001);
    assert_true(*w.compiled && *w.passes);
    assert_string_equal(trace_list(opened.context, "compile", 0, NULL), w.compiled);
    assert_string_equal(trace_list(opened.context, "pass", 0, NULL), w.passes);
    weft_generation_destroy(generation);
    close_model(opened);
}

int main(void) {
    make_up_ids(ids, LONG, 1);
    return RUN_TABLE(examples, ranks_share_the_cache_and_never_send_it) +
           RUN_TABLE(examples, a_thousand_steps_replay_one_plan);
}
