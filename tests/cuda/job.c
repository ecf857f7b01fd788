#include "tests/cuda/job.h"

enum { PAGE_SIZE = 16 };

/* `count` numbers, `step` apart, separated by commas. */
static const char *series(int first, int step, int count) {
    const char *text = text_of("%d", first);
    for (int i = 1; i < count; i++)
        text = text_of("%s,%d", text, first + i * step);
    return text;
}

/* Appends the inputs of the optional features to `tensors`, and their ports to `ports`. */
static void add_features(const job_shape *shape, const char **tensors, const char **ports) {
    if (shape->sequences) {
        *tensors = text_of("%s cu: i32[%d] = %s;", *tensors, shape->sequences + 1,
                           series(0, shape->queries / shape->sequences, shape->sequences + 1));
        *ports = text_of("%s, layout=thd, cu_seqlens_q=cu", *ports);
    }
    if (shape->biased) {
        *tensors = text_of("%s b: f32[1,1,%d,%d]; s: f32[%d] spread 0.01;", *tensors,
                           shape->queries, shape->keys, shape->heads);
        *ports = text_of("%s, bias=b, alibi_slopes=s", *ports);
    }
    if (shape->dropout) {
        *tensors = text_of("%s rng: i64[2] = 1,2;", *tensors);
        *ports = text_of("%s, dropout=0.1, rng=rng", *ports);
    }
    *ports = text_of("%s%s", *ports, shape->options ? shape->options : "");
}

static const char *attention_text(const job_shape *shape) {
    const char *type = weft_dtype_name(shape->dtype);
    const char *sequence = !shape->paged && shape->queries == shape->keys ? "S=" : "";
    const char *batch = shape->sequences ? "" : "1,";
    int pages = shape->keys / PAGE_SIZE;
    const char *keys = shape->paged
                           ? text_of("%d,%d,%d", pages, shape->kv_heads, PAGE_SIZE)
                           : text_of("%s%s%d,%d", batch, sequence, shape->keys, shape->kv_heads);
    const char *tensors = text_of("q: %s[%s%s%d,%d,%d]; k: %s[%s,%d]; v: %s[%s,%d];", type, batch,
                                  sequence, shape->queries, shape->heads, shape->key_width, type,
                                  keys, shape->key_width, type, keys, shape->value_width);
    const char *common = text_of("q=q, k=k, %s, window=[%d,-1]",
                                 shape->latent ? text_of("v_dim=%d", shape->value_width) : "v=v",
                                 shape->window ? shape->window : -1);
    add_features(shape, &tensors, &common);
    if (shape->paged)
        return text_of("%s table: i32[1,%d] = %s; at: i32[1,%d] = %s;"
                       "o = paged_attention(%s, page_table=table, positions=at)",
                       tensors, pages, series(pages - 1, -1, pages), shape->queries,
                       series(shape->keys - shape->queries, 1, shape->queries), common);
    if (shape->masked) {
        tensors = text_of("%s m: bool[%s%s%d]%s;", tensors, batch, sequence, shape->keys,
                          shape->mask ? text_of(" = %s", shape->mask) : "");
        common = text_of("%s, key_mask=m", common);
    }
    common = text_of("%s, causal=%s", common, shape->causal ? "true" : "false");
    if (!shape->backward)
        return text_of("%s o = attention(%s)", tensors, common);
    const char *rows = text_of("%s%s%d,%d", batch, sequence, shape->queries, shape->heads);
    return text_of("%s g: %s[%s,%d]; l: f32[%s] = 5,6,7; d: f32[%s];"
                   "dq,dk,%s%s = attention_backward(%s, dout=g, lse=l, delta=d)",
                   tensors, type, rows, shape->value_width, rows, rows, shape->latent ? "_" : "dv",
                   shape->biased ? ",db" : "", common);
}

void job_sketch(const job_shape *shape, sketch *out) {
    const char *type = weft_dtype_name(shape->dtype);
    const char *text = shape->text ? shape->text
                       : shape->rows
                           ? text_of("x: %s[%d,%d]; w: %s[%d,%d]; y = linear(x=x, w=w)", type,
                                     shape->rows, shape->depth, type, shape->features, shape->depth)
                           : attention_text(shape);
    sketch_parse(text, out);
}

void job_check(sketch *job, const tensor_list *outputs) {
    tensor_list expected;
    assert_ok(sketch_run_plainly(job, &expected));
    assert_outputs_match(job, outputs, &expected, false);
}

weft_status job_attempt(const job_shape *shape, weft_context_options options) {
    sketch job;
    tensor_list outputs;
    options.strict = true;
    job_sketch(shape, &job);
    weft_status status = sketch_run(&job, options, &outputs);
    if (!status)
        job_check(&job, &outputs);
    sketch_release(&job);
    return status;
}

const gpusim_api *simulator_or_skip(void) {
    const gpusim_api *simulator = gpusim_open();
    if (!simulator)
        skip();
    require(simulator);
    simulator->recover();
    return simulator;
}

void simulate_sm_80(void) {
    require(setenv("WEFT_GPUSIM_ARCH", "80", 1) == 0);
}

gpusim_counters job_count(job_shape shape, weft_context_options options) {
    options.strict = true;
    const gpusim_api *simulator = simulator_or_skip();
    sketch job;
    sketch_plan plan;
    tensor_list outputs;
    job_sketch(&shape, &job);
    assert_ok(sketch_compile(&job, options, &plan));
    simulator->reset_counters();
    assert_ok(sketch_execute(&job, &plan, &outputs));
    gpusim_counters counted = simulator->counters(GPUSIM_ALL_DEVICES);
    sketch_plan_release(&plan);
    sketch_release(&job);
    return counted;
}
