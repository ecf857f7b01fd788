/* A property test: attention with random features, shapes, modes and ranks, forward and backward,
 * is never refused and equals its plain run on the reference.
 *
 * WEFT_TEST_DRAWS=N runs N draws, from number WEFT_TEST_FIRST_DRAW. A draw depends only on its
 * number and the device, so a failure can be run again alone. */
#include "graph/type.h"
#include "passes/pass.h"
#include "tests/support/sketch.h"

#include <math.h>
#include <string.h>

/* Compiling takes far longer than running, so this many draws in a row share their features. */
enum { DRAWS_PER_KERNEL = 25, MOST_SEQUENCES = 4 };

typedef enum layout { BSHD, SBHD, THD } layout;

/* What kernels are specialised on. */
typedef struct features {
    const char *dtype, *bias_dtype, *softmax;
    layout layout;
    int key_width, value_width;
    bool latent, shared_kv, key_mask, slopes, softcap, dropout, bias_gradient;
} features;

/* The queries or the keys. Unless packed, only `rows` counts. */
typedef struct side {
    int rows, longest;
    int lengths[MOST_SEQUENCES + 1], starts[MOST_SEQUENCES + 1];
    bool padded;
    const char *dim;
} side;

typedef struct draw {
    const char *name;
    uint64_t number, random;
    features f;
    int batch, heads, kv_heads;
    side queries, keys;
    bool cross; /* The keys have a length of their own. */
    weft_text graph, args;
} draw;

/* SplitMix64, which gives unrelated streams from neighbouring seeds. */
static int below(draw *d, int limit) {
    uint64_t z = d->random += 0x9E3779B97F4A7C15U;
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9U;
    z = (z ^ (z >> 27)) * 0x94D049BB133111EBU;
    return (int)((z ^ (z >> 31)) % (uint64_t)limit);
}

static bool one_in(draw *d, int odds) {
    return below(d, odds) == 0;
}

#define PICK(d, choices) (choices)[below(d, (int)WEFT_COUNT(choices))]

static void draw_features(draw *d) {
    static const char *const dtypes[] = {"f32", "f16", "bf16"};
    static const char *const softmaxes[] = {"vanilla", "vanilla", "off_by_one", "learnable"};
    static const int widths[] = {5, 8, 16, 16, 24, 32, 32, 64};
    features *f = &d->f;
    f->dtype = PICK(d, dtypes);
    f->bias_dtype = one_in(d, 2) ? NULL : one_in(d, 2) ? "f32" : f->dtype;
    f->bias_gradient = !one_in(d, 4);
    f->softmax = PICK(d, softmaxes);
    f->layout = (layout)below(d, 3);
    f->key_width = PICK(d, widths);
    f->value_width = one_in(d, 2) ? f->key_width : PICK(d, widths);
    f->latent = f->value_width <= f->key_width && one_in(d, 4);
    f->shared_kv = one_in(d, 8);
    f->key_mask = !f->shared_kv && one_in(d, 3);
    f->slopes = one_in(d, 3);
    f->softcap = one_in(d, 3);
    f->dropout = one_in(d, 3);
}

/* Mostly short, often shorter than the ranks are many, and sometimes past a kernel's tile. */
static int draw_length(draw *d) {
    return below(d, one_in(d, 5) ? 6 : one_in(d, 8) ? 150 : 48);
}

static side draw_side(draw *d, const char *name, bool packed) {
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

static const char *token_dims(const draw *d, const side *s) {
    if (d->f.layout == THD || (d->f.shared_kv && s == &d->keys))
        return s->dim;
    return d->f.layout == BSHD ? text_of("%d,%s", d->batch, s->dim)
                               : text_of("%s,%d", s->dim, d->batch);
}

static void add_input(draw *d, const char *port, const char *definition) {
    weft_text_printf(&d->graph, "%s: %s;", port, definition);
    weft_text_printf(&d->args, "%s=%s, ", port, port);
}

static void add_offsets(draw *d, const char *port, const int *offsets) {
    const char *list = "0";
    for (int b = 1; b <= d->batch; b++)
        list = text_of("%s,%d", list, offsets[b]);
    add_input(d, port, text_of("i32[%d] = %s", d->batch + 1, list));
}

static void add_packing(draw *d, const char *port, const side *s) {
    add_offsets(d, port, s->lengths);
    if (s->padded)
        add_offsets(d, text_of("%s_padded", port), s->starts);
}

static void add_bias(draw *d) {
    bool named = d->f.layout != THD && one_in(d, 2);
    int batch = one_in(d, 2) ? 1 : d->batch, heads = one_in(d, 2) ? 1 : d->heads;
    const char *rows = named ? d->queries.dim : text_of("%d", d->queries.longest);
    const char *columns = named ? d->keys.dim : text_of("%d", d->keys.longest);
    add_input(d, "bias",
              text_of("%s[%d,%d,%s,%s]%s", d->f.bias_dtype, batch, heads, one_in(d, 4) ? "1" : rows,
                      columns, d->f.bias_gradient ? " grad" : ""));
}

static void add_operands(draw *d) {
    const features *f = &d->f;
    const char *keys = token_dims(d, &d->keys);
    add_input(
        d, "q",
        text_of("%s[%s,%d,%d] grad", f->dtype, token_dims(d, &d->queries), d->heads, f->key_width));
    add_input(d, "k", text_of("%s[%s,%d,%d] grad", f->dtype, keys, d->kv_heads, f->key_width));
    if (f->latent)
        weft_text_printf(&d->args, "v_dim=%d, ", f->value_width);
    else
        add_input(d, "v",
                  text_of("%s[%s,%d,%d] grad", f->dtype, keys, d->kv_heads, f->value_width));
    if (f->layout == THD)
        add_packing(d, "cu_seqlens_q", &d->queries);
    if (f->layout == THD && d->cross && !f->shared_kv)
        add_packing(d, "cu_seqlens_kv", &d->keys);
}

static void add_options(draw *d) {
    static const char *const layouts[] = {"bshd", "sbhd", "thd"};
    const features *f = &d->f;
    if (f->key_mask) {
        const char *keys = one_in(d, 4) ? text_of("%d", d->keys.rows) : d->keys.dim;
        add_input(d, "key_mask",
                  f->layout == THD ? text_of("bool[%s]", keys)
                                   : text_of("bool[%d,%s]", d->batch, keys));
    }
    if (f->bias_dtype)
        add_bias(d);
    if (f->slopes)
        add_input(d, "alibi_slopes",
                  text_of("f32[%s%d] = 0.25,0.02,0.1,0.004,0.5",
                          one_in(d, 2) ? text_of("%d,", d->batch) : "", d->heads));
    if (strcmp(f->softmax, "learnable") == 0)
        add_input(d, "sink", text_of("f32[%d] grad", d->heads));
    if (f->dropout)
        add_input(d, "rng", "i64[2] in 0..1000000");
    if (one_in(d, 3)) {
        int left = below(d, one_in(d, 2) ? 6 : 40) - 1, right = below(d, 8) - 1;
        weft_text_printf(&d->args, "window=[%d,%d], ", left, right);
    }
    weft_text_printf(&d->args, "%s%s%s%s%slayout=%s, softmax=%s", f->dropout ? "dropout=0.3, " : "",
                     f->softcap ? "softcap=2.5, " : "", f->shared_kv ? "shared_kv=true, " : "",
                     one_in(d, 4) ? "scale=0.2, " : "", one_in(d, 3) ? "" : "causal=true, ",
                     layouts[f->layout], f->softmax);
}

static void write_graph(draw *d) {
    static const int kv_heads[] = {1, 1, 2, 2, 3, 4}, groups[] = {1, 1, 2, 3};
    bool packed = d->f.layout == THD;
    d->batch = 1 + below(d, packed ? MOST_SEQUENCES : 2);
    d->kv_heads = PICK(d, kv_heads);
    d->heads = d->kv_heads * PICK(d, groups);
    d->cross = d->f.shared_kv || one_in(d, 3);
    d->queries = draw_side(d, "S", packed);
    d->keys = d->cross ? draw_side(d, "T", packed && !d->f.shared_kv) : d->queries;
    add_operands(d);
    add_options(d);
    weft_text_printf(&d->graph, "o,lse%s = attention(%s);", one_in(d, 2) ? ",top" : "",
                     d->args.items);
    /* With a single key the exact dq is 0, and a short sum may cancel. Errors are relative, so a
     * positive seed for lse keeps such gradients away from 0. */
    side plain = d->queries;
    plain.dim = text_of("%d", plain.rows);
    weft_text_printf(&d->graph, "seed lse: f32[%s,%d] = 3,5,4", token_dims(d, &plain), d->heads);
    require(!d->graph.failed && !d->args.failed);
}

/* Rows of no sequence must have no effect, whatever they hold. */
static void poison_padding(const draw *d, const DLTensor *tensor, const side *s) {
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

static void poison_inputs(const draw *d, const sketch *s) {
    for (size_t i = 0; i < s->inputs.count && d->f.layout == THD; i++) {
        const weft_tensor *input = &s->inputs.items[i];
        if (strcmp(input->name, "q") == 0 || strncmp(input->name, "grad.o", 6) == 0 ||
            strcmp(input->name, "grad.lse") == 0)
            poison_padding(d, &input->tensor, &d->queries);
        else if (!d->f.shared_kv &&
                 (strcmp(input->name, "k") == 0 || strcmp(input->name, "v") == 0))
            poison_padding(d, &input->tensor, &d->keys);
    }
}

static bool compiles(void) {
    return strcmp(test_device(), "reference") != 0;
}

static void equals_the_reference(void **state) {
    draw *d = *state;
    d->random = (compiles() ? d->number / DRAWS_PER_KERNEL : d->number) << 32;
    draw_features(d);
    d->random = d->number;
    write_graph(d);
    weft_context_options options = {.ranks = 1 + below(d, 8), .strict = true};
    options.cp_mode = weft_cp_mode_names[below(d, WEFT_CP_A2A_RING + 1)];
    while (!ranks_available(options.ranks))
        options.ranks--;
    print_message("%d ranks, %s: %s\n", options.ranks, options.cp_mode, d->graph.items);

    sketch s;
    tensor_list expected, got;
    sketch_parse(d->graph.items, &s);
    weft_text_release(&d->graph);
    weft_text_release(&d->args);
    poison_inputs(d, &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    assert_ok(sketch_run(&s, options, &got));
    assert_outputs_match(&s, &got, &expected, false);
    sketch_release(&s);
}

static uint64_t setting(const char *name, uint64_t fallback) {
    const char *text = getenv(name);
    return text ? strtoull(text, NULL, 10) : fallback;
}

int main(void) {
    uint64_t first = setting("WEFT_TEST_FIRST_DRAW", 0);
    size_t count = setting("WEFT_TEST_DRAWS", compiles() ? 2 * DRAWS_PER_KERNEL : 300);
    draw *draws = calloc(count, sizeof *draws);
    if (!draws)
        return 1;
    for (size_t i = 0; i < count; i++)
        draws[i] = (draw){.name = text_of("draw %zu", (size_t)first + i), .number = first + i};
    int failures = run_table("draws", draws, sizeof *draws, count, equals_the_reference);
    free(draws);
    return failures != 0;
}
