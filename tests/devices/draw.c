#include "tests/devices/draw.h"

#include "passes/pass.h"

#include <math.h>
#include <string.h>

void finish_features(draw *d) {
    d->random = d->number;
}

/* SplitMix64, which gives unrelated streams from neighbouring seeds. */
int below(draw *d, int limit) {
    uint64_t z = d->random += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return (int)((z ^ (z >> 31)) % (uint64_t)limit);
}

bool one_in(draw *d, int odds) {
    return below(d, odds) == 0;
}

/* Mostly short, often shorter than the ranks are many, and sometimes past a kernel's tile. */
static int draw_length(draw *d) {
    return below(d, one_in(d, 5) ? 6 : one_in(d, 8) ? 150 : 48);
}

side draw_side(draw *d, const char *name, bool packed) {
    side s = {.padded = packed && one_in(d, 2)};
    for (int b = 0; packed && b < d->batch; b++) {
        int length = draw_length(d) / 2;
        s.lengths[b + 1] = s.lengths[b] + length;
        s.starts[b + 1] = s.starts[b] + length + (s.padded ? below(d, 5) : 0);
        s.longest = (int)weft_max(s.longest, length);
    }
    s.rows = packed ? s.starts[d->batch] + below(d, 3) : draw_length(d);
    s.longest = packed ? s.longest : s.rows;
    s.dim = one_in(d, 12) ? text_of("%d", s.rows) : text_of("%s=%d", name, s.rows);
    return s;
}

static const char *with_batch(const draw *d, const char *dim) {
    if (d->layout == WEFT_THD)
        return dim;
    return d->layout == WEFT_BSHD ? text_of("%d,%s", d->batch, dim)
                                  : text_of("%s,%d", dim, d->batch);
}

const char *token_dims(const draw *d, const side *s) {
    return with_batch(d, s->dim);
}

const char *seed_dims(const draw *d, const side *s) {
    return with_batch(d, text_of("%d", s->rows));
}

void add_input(draw *d, const char *port, const char *definition) {
    weft_text_printf(&d->graph, "%s: %s;", port, definition);
    weft_text_printf(&d->args, "%s=%s, ", port, port);
}

static void add_offsets(draw *d, const char *port, const int *offsets) {
    const char *list = "0";
    for (int b = 1; b <= d->batch; b++)
        list = text_of("%s,%d", list, offsets[b]);
    add_input(d, port, text_of("i32[%d] = %s", d->batch + 1, list));
}

void add_packing(draw *d, const char *port, const side *s) {
    add_offsets(d, port, s->lengths);
    if (s->padded)
        add_offsets(d, text_of("%s_padded", port), s->starts);
}

void parse_draw(draw *d, sketch *out) {
    require(!d->graph.failed && !d->args.failed);
    print_message("%s\n", d->graph.items);
    sketch_parse(d->graph.items, out);
    weft_text_release(&d->graph);
    weft_text_release(&d->args);
}

static void poison_rows(const draw *d, const DLTensor *tensor, const side *s) {
    weft_type type;
    assert_ok(weft_type_of_tensor(tensor, &type));
    int64_t width = weft_dims_product(&type, 1, type.rank);
    for (int b = 0; b <= d->batch; b++) {
        int begin = s->starts[b] + (b < d->batch ? s->lengths[b + 1] - s->lengths[b] : 0);
        int end = b < d->batch ? s->starts[b + 1] : s->rows;
        for (int64_t i = begin * width; i < end * width; i++)
            weft_store(type.dtype, tensor->data, i, NAN);
    }
}

void poison_padding(const draw *d, const sketch *s, const side *of, const char *const *names) {
    for (; *names && d->layout == WEFT_THD; names++) {
        const DLTensor *tensor = tensor_list_find(&s->inputs, *names);
        if (tensor)
            poison_rows(d, tensor, of);
    }
}

void check_draw(draw *d, sketch *s) {
    weft_context_options options = {.ranks = 1 + below(d, 8), .strict = true};
    options.cp_mode = weft_cp_mode_names[below(d, WEFT_CP_A2A_RING + 1)];
    options.expert_parallel = d->expert_parallel;
    options.disabled_passes = &d->disabled_pass;
    options.disabled_pass_count = d->disabled_pass != NULL;
    while (!ranks_available(options.ranks))
        options.ranks--;
    print_message("on %d ranks, %s\n", options.ranks, options.cp_mode);
    sketch_plan p;
    sketch_check(s, options, &p);
    sketch_plan_release(&p);
    sketch_release(s);
}

static uint64_t setting(const char *name, uint64_t fallback) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : fallback;
}

int run_draws(CMUnitTestFunction test, size_t with_kernels, size_t on_reference) {
    bool compiles = strcmp(test_device(), "reference") != 0;
    uint64_t first = setting("WEFT_TEST_FIRST_DRAW", 0);
    size_t count = setting("WEFT_TEST_DRAWS", compiles ? with_kernels : on_reference);
    draw *draws = calloc(count, sizeof *draws);
    if (!draws)
        return 1;
    for (uint64_t number = first; number < first + count; number++)
        draws[number - first] =
            (draw){.name = text_of("draw %zu", (size_t)number),
                   .number = number,
                   .random = (compiles ? number / DRAWS_PER_KERNEL : number) << 32};
    int failures = run_table("draws", draws, sizeof *draws, count, test);
    free(draws);
    return failures != 0;
}
