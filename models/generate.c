/* Greedy generation: one prefill over the left-padded prompts, then one plan for every step. */
#include "models/model.h"

#include "base/clock.h"
#include "models/choice.h"
#include "models/feed.h"
#include "models/host_tensor.h"
#include "runtime/state.h"

#include <float.h>
#include <inttypes.h>

/* Each rank holds this many consecutive positions of a page. */
enum { SLOTS_PER_RANK = 64 };

typedef struct sequence {
    int64_t prompt_length;
    WEFT_ARRAY(int32_t) new_ids;
    weft_seen_ids seen;
    const char *finish_reason; /* Null while it goes on. */
} sequence;

struct weft_generation {
    sequence *rows;
    size_t count;
    weft_generation_times times;
};

/* A generation in progress. */
typedef struct session {
    weft_model *model;
    weft_generate_options options;
    int64_t max_new_tokens;
    weft_generation *result;
    size_t unfinished;

    weft_graph_form form;
    int32_t *page_table;
    weft_state *cache;
    weft_feed feed;
    weft_plan *plan;
    float *logits;
} session;

static weft_graph_form form_of(const weft_model *model, weft_graph_purpose purpose, int64_t batch) {
    return (weft_graph_form){.purpose = purpose,
                             .dtype = model->dtype,
                             .batch = batch,
                             .page_size =
                                 (int64_t)SLOTS_PER_RANK * weft_context_ranks(model->context)};
}

static weft_status check_pages(const weft_graph_form *form) {
    int32_t entries;
    WEFT_EXPECT(!__builtin_mul_overflow(form->batch, form->table_width, &entries), WEFT_E_RANGE,
                "a cache for %" PRId64 " rows of %" PRId64 " pages is too large", form->batch,
                form->table_width);
    return WEFT_OK;
}

weft_status weft_model_compile(weft_model *model, weft_phase phase, int64_t batch, int64_t tokens,
                               weft_plan **out) {
    WEFT_RETURN_IF(weft_model_check_context(model));
    WEFT_EXPECT(batch > 0 && tokens > 0, WEFT_E_RANGE,
                "a model needs at least one row and one token");
    WEFT_RETURN_IF(weft_model_check_length(model, tokens));
    weft_compile_options options = {
        .size = sizeof options, .dims = &(weft_dim_size){WEFT_DIM_TOKENS, tokens}, .dim_count = 1};
    if (phase == WEFT_GRADIENTS)
        return weft_model_plan_gradients(model, batch, options, out);
    weft_graph_form form =
        form_of(model, phase == WEFT_PREFILL ? WEFT_FOR_PREFILL : WEFT_FOR_DECODE, batch);
    form.table_width = weft_ceil_div(tokens, form.page_size);
    WEFT_RETURN_IF(check_pages(&form));
    form.pages = batch * form.table_width;
    return weft_model_plan_with(model, &form, &options, out);
}

static double seconds_since(int64_t start) {
    return (double)(weft_now_ns() - start) * 1e-9;
}

static weft_status remember(session *s, sequence *row, int32_t id) {
    if (s->options.repetition_penalty == 1)
        return WEFT_OK;
    return weft_seen_add(&row->seen, s->model->description.vocabulary, id);
}

static weft_status take_prompt(session *s, const weft_tokens *prompt, sequence *row) {
    WEFT_EXPECT(prompt->count > 0, WEFT_E_INVALID, "it has no tokens");
    row->prompt_length = (int64_t)prompt->count;
    WEFT_RETURN_IF(weft_model_check_length(s->model, row->prompt_length));
    for (size_t i = 0; i < prompt->count; i++) {
        WEFT_RETURN_IF(weft_model_check_id(s->model, prompt->ids[i]));
        WEFT_RETURN_IF(remember(s, row, prompt->ids[i]));
    }
    return WEFT_OK;
}

/* A row's last new token is never fed back, so it needs no slot. */
static int64_t pages_for(const session *s, const sequence *row) {
    int64_t room = s->model->description.context - row->prompt_length;
    return weft_ceil_div(row->prompt_length + weft_min(s->max_new_tokens - 1, room),
                         s->form.page_size);
}

/* Gives each row the pages that it can come to need. Its further entries are never read. */
static weft_status create_cache(session *s) {
    const weft_generation *result = s->result;
    weft_graph_form *form = &s->form;
    for (size_t r = 0; r < result->count; r++)
        form->table_width = weft_max(form->table_width, pages_for(s, &result->rows[r]));
    WEFT_RETURN_IF(check_pages(form));
    s->page_table = weft_zeroed((size_t)(form->batch * form->table_width), sizeof(int32_t));
    if (!s->page_table)
        return weft_out_of_memory();
    for (int64_t r = 0; r < form->batch; r++)
        for (int64_t page = 0; page < pages_for(s, &result->rows[r]); page++)
            s->page_table[r * form->table_width + page] = (int32_t)form->pages++;
    return weft_state_create(s->model->context, &s->cache);
}

static weft_status compile(session *s) {
    int64_t start = weft_now_ns();
    weft_status status =
        weft_model_plan(s->model, &s->form, s->feed.tensors, s->feed.count, &s->plan);
    s->result->times.compile_seconds += seconds_since(start);
    return status;
}

static void discard_plan(session *s) {
    weft_plan_destroy(s->plan);
    s->plan = NULL;
    weft_feed_release(&s->feed);
}

static weft_status choose(session *s, sequence *row, float *logits) {
    weft_penalise(&row->seen, (float)s->options.repetition_penalty, logits);
    int32_t id = (int32_t)weft_argmax(logits, s->model->description.vocabulary);
    WEFT_EXPECT(id >= 0, WEFT_E_RANGE,
                "%s: the logits are NaN: the weights are damaged, or %s is too narrow for them",
                s->model->path, weft_dtype_name(s->model->dtype));
    WEFT_RETURN_IF(WEFT_PUSH(&row->new_ids, id));
    return remember(s, row, id);
}

static int32_t newest_id(const sequence *row) {
    return row->new_ids.items[row->new_ids.count - 1];
}

static int64_t length_of(const sequence *row) {
    return row->prompt_length + (int64_t)row->new_ids.count;
}

static const char *reason_to_finish(const session *s, const sequence *row) {
    const weft_description *description = &s->model->description;
    for (size_t i = 0; !s->options.ignore_eos && i < description->eos_count; i++)
        if (description->eos[i] == newest_id(row))
            return "eos";
    if ((int64_t)row->new_ids.count == s->max_new_tokens)
        return "length";
    return length_of(row) >= description->context ? "context" : NULL;
}

static void finish_all(session *s, const char *reason) {
    for (size_t r = 0; r < s->result->count; r++)
        if (!s->result->rows[r].finish_reason)
            s->result->rows[r].finish_reason = reason;
    s->unfinished = 0;
}

/* Every token of the step is reported, even after the caller asks to stop, as all are kept. */
static void report_tokens(session *s) {
    bool go_on = true;
    for (size_t r = 0; r < s->result->count; r++) {
        sequence *row = &s->result->rows[r];
        if (row->finish_reason)
            continue;
        if (s->options.on_token)
            go_on &= s->options.on_token(s->options.user, r, newest_id(row));
        row->finish_reason = reason_to_finish(s, row);
        s->unfinished -= row->finish_reason != NULL;
    }
    if (!go_on)
        finish_all(s, "stopped");
}

/* Runs the plan on the feed, and gives each unfinished row one more token. */
static weft_status step(session *s, double *seconds) {
    int64_t start = weft_now_ns(), vocabulary = s->model->description.vocabulary;
    int64_t shape[] = {s->form.batch, 1, vocabulary};
    weft_tensor logits = weft_host_tensor_of("logits", WEFT_F32, s->logits, shape, 3);
    WEFT_RETURN_IF(weft_plan_run_on(s->plan, s->cache, s->feed.tensors, s->feed.count, &logits, 1));
    for (int64_t r = 0; r < s->form.batch; r++)
        if (!s->result->rows[r].finish_reason)
            WEFT_RETURN_IF(choose(s, &s->result->rows[r], s->logits + r * vocabulary));
    *seconds += seconds_since(start);
    report_tokens(s);
    return WEFT_OK;
}

static weft_status prefill(session *s, const weft_tokens *prompts) {
    int64_t longest = 0;
    for (int64_t r = 0; r < s->form.batch; r++) {
        longest = weft_max(longest, (int64_t)prompts[r].count);
        s->form.has_key_mask |= prompts[r].count != prompts[0].count;
    }
    WEFT_RETURN_IF(weft_feed_create(&s->form, longest, s->page_table, &s->feed));
    for (int64_t r = 0; r < s->form.batch; r++) {
        int64_t length = (int64_t)prompts[r].count, first = (r + 1) * longest - length;
        for (int64_t i = 0; i < length; i++)
            weft_feed_set(&s->feed, first + i, prompts[r].ids[i], i);
    }
    WEFT_RETURN_IF(compile(s));
    return step(s, &s->result->times.prefill_seconds);
}

static weft_status decode(session *s) {
    s->form.purpose = WEFT_FOR_DECODE;
    s->form.has_key_mask = false;
    WEFT_RETURN_IF(weft_feed_create(&s->form, 1, s->page_table, &s->feed));
    while (s->unfinished) {
        for (int64_t r = 0; r < s->form.batch; r++) {
            const sequence *row = &s->result->rows[r];
            weft_feed_set(&s->feed, r, newest_id(row),
                          row->finish_reason ? -1 : length_of(row) - 1);
        }
        if (!s->plan)
            WEFT_RETURN_IF(compile(s));
        WEFT_RETURN_IF(step(s, &s->result->times.decode_seconds));
        s->result->times.decode_steps++;
    }
    return WEFT_OK;
}

static weft_status run_session(session *s, const weft_tokens *prompts) {
    weft_status status = WEFT_OK;
    s->form = form_of(s->model, WEFT_FOR_PREFILL, (int64_t)s->result->count);
    WEFT_ALLOC(s->logits, s->result->count * (size_t)s->model->description.vocabulary);
    WEFT_TRY(create_cache(s));
    WEFT_TRY(prefill(s, prompts));
    discard_plan(s); /* A long prompt's activations are not held while decoding. */
    WEFT_TRY(decode(s));
done:
    discard_plan(s);
    weft_state_destroy(s->cache);
    free(s->page_table);
    free(s->logits);
    return status;
}

weft_status weft_generate(weft_model *model, const weft_tokens *prompts, size_t count,
                          int64_t max_new_tokens, const weft_generate_options *options,
                          weft_generation **out) {
    weft_status status = WEFT_OK;
    session s = {.model = model, .max_new_tokens = max_new_tokens, .unfinished = count};
    WEFT_TRY(weft_options_read(&s.options, sizeof s.options, options));
    WEFT_TRY(weft_model_check_context(model));
    if (s.options.repetition_penalty == 0)
        s.options.repetition_penalty = 1;
    WEFT_REQUIRE(s.options.repetition_penalty >= FLT_MIN && s.options.repetition_penalty <= FLT_MAX,
                 WEFT_E_RANGE, "repetition_penalty must be finite and above 0");
    WEFT_REQUIRE(max_new_tokens >= 0, WEFT_E_RANGE, "max_new_tokens must not be negative");
    WEFT_REQUIRE(count > 0, WEFT_E_INVALID, "there is no prompt");
    WEFT_ALLOC(s.result, 1);
    WEFT_ALLOC(s.result->rows, count);
    s.result->count = count;
    for (size_t r = 0; r < count; r++)
        WEFT_TRY_IN(take_prompt(&s, &prompts[r], &s.result->rows[r]), "prompt %zu", r + 1);
    if (max_new_tokens == 0)
        finish_all(&s, "length");
    else
        WEFT_TRY(run_session(&s, prompts));
    *out = s.result;
    s.result = NULL;
done:
    weft_generation_destroy(s.result);
    return status;
}

void weft_generation_destroy(weft_generation *generation) {
    if (!generation)
        return;
    for (size_t r = 0; r < generation->count; r++) {
        free(generation->rows[r].new_ids.items);
        weft_seen_release(&generation->rows[r].seen);
    }
    free(generation->rows);
    free(generation);
}

weft_tokens weft_generation_tokens(const weft_generation *generation, size_t row) {
    if (row >= generation->count)
        return (weft_tokens){0};
    return (weft_tokens){generation->rows[row].new_ids.items, generation->rows[row].new_ids.count};
}

const char *weft_generation_finish_reason(const weft_generation *generation, size_t row) {
    return row < generation->count ? generation->rows[row].finish_reason : NULL;
}

weft_status weft_generation_measure(const weft_generation *generation,
                                    weft_generation_times *times) {
    weft_generation_times known = generation->times;
    known.size = times->size;
    WEFT_EXPECT(known.size >= sizeof known.size, WEFT_E_INVALID,
                "times: set the member size to the size of the struct");
    memcpy(times, &known, known.size < sizeof known ? known.size : sizeof known);
    return WEFT_OK;
}
