/* A property test: sparse attention, its sinks and the indexer's loss, with random features,
 * shapes, modes and ranks, forward and backward, equal their plain and unfused run on the
 * reference. */
#include "tests/devices/draw.h"

/* What kernels are specialised on. */
typedef struct features {
    const char *dtype;
    int key_width, value_width, group;
    bool latent, sinks, latent_sinks, exposes_lse;
} features;

typedef struct shape {
    int heads, kv_heads, slots;
} shape;

static features draw_features(draw *d) {
    static const char *const dtypes[] = {"bf16", "f32", "f16"};
    static const int widths[] = {5, 16, 24, 32, 64, 64},
                     groups[] = {1, 2, 3, 6, 16, 20, 32, 40, 72};
    features f = {.dtype = PICK(d, dtypes)};
    d->layout = (weft_token_layout)below(d, 3);
    f.key_width = PICK(d, widths);
    f.value_width = one_in(d, 2) ? f.key_width : PICK(d, widths);
    f.group = PICK(d, groups);
    f.latent = f.value_width <= f.key_width && one_in(d, 2);
    f.sinks = !one_in(d, 3);
    f.latent_sinks = f.value_width <= f.key_width && one_in(d, 4);
    f.exposes_lse = one_in(d, 3);
    return f;
}

/* Writes the inputs that place the queries, and returns the arguments that pass them. */
static const char *add_queries(draw *d, const features *f, shape size) {
    add_input(d, "q",
              text_of("%s[%s,%d,%d] grad", f->dtype, token_dims(d, &d->queries), size.heads,
                      f->key_width));
    if (d->layout == WEFT_THD)
        add_packing(d, "cu_seqlens_q", &d->queries);
    return text_of("%slayout=%s", d->args.items, weft_token_layouts[d->layout]);
}

static const char *key_tensor(const features *f, const char *tokens, shape size, int width) {
    return text_of("%s[%s,%d,%d] grad", f->dtype, tokens, size.kv_heads, width);
}

static void add_loss(draw *d, shape size) {
    weft_text_printf(&d->graph,
                     "scores: f32[%s,%d] grad; loss = indexer_kl_loss(%sscores=scores, %s",
                     token_dims(d, &d->queries), size.slots, d->args.items,
                     one_in(d, 2) ? "reduction=sum, coeff=0.5, " : "");
    weft_text_printf(&d->graph, "layout=%s);", weft_token_layouts[d->layout]);
}

static void add_sinks(draw *d, const features *f, shape size, const char *queries) {
    const char *count = text_of("%d", below(d, one_in(d, 6) ? 100 : 6));
    weft_text_printf(&d->graph, "sink_k: %s;", key_tensor(f, count, size, f->key_width));
    if (!f->latent_sinks)
        weft_text_printf(&d->graph, "sink_v: %s;", key_tensor(f, count, size, f->value_width));
    weft_text_printf(&d->graph, "o2,lse2 = attention(%s, k=sink_k, %s, %sshared_kv=true);", queries,
                     f->latent_sinks ? text_of("v_dim=%d", f->value_width) : "v=sink_v",
                     one_in(d, 3) ? "scale=0.3, " : "");
    int first = 1 + below(d, 2), second = 3 - first;
    weft_text_printf(&d->graph,
                     "o,lse = attention_merge(out_a=o%d, lse_a=lse%d, out_b=o%d, lse_b=lse%d);",
                     first, first, second, second);
}

static shape write_graph(draw *d, const features *f) {
    static const int kv_heads[] = {1, 1, 2, 3};
    bool packed = d->layout == WEFT_THD;
    shape size = {.kv_heads = f->group > 8 ? 1 : PICK(d, kv_heads)};
    size.heads = size.kv_heads * f->group;
    size.slots = below(d, one_in(d, 8) ? 140 : 12);
    d->batch = 1 + below(d, packed ? MOST_SEQUENCES : 2);
    d->cross = one_in(d, 3);
    d->queries = draw_side(d, "S", packed);
    d->keys = d->cross ? draw_side(d, "T", packed) : d->queries;

    const char *queries = add_queries(d, f, size), *keys = token_dims(d, &d->keys);
    add_input(d, "k", key_tensor(f, keys, size, f->key_width));
    add_input(d, "indices", text_of("i32[%s,%d] = -1", token_dims(d, &d->queries), size.slots));
    if (packed && d->cross)
        add_packing(d, "cu_seqlens_kv", &d->keys);
    if (one_in(d, 4))
        weft_text_printf(&d->args, "scale=0.2, ");
    if (one_in(d, 3))
        add_loss(d, size);
    if (f->latent)
        weft_text_printf(&d->args, "v_dim=%d, ", f->value_width);
    else
        add_input(d, "v", key_tensor(f, keys, size, f->value_width));
    const char *results = !f->sinks ? "o,lse" : f->exposes_lse ? "o1,lse1!" : "o1,lse1";
    weft_text_printf(&d->graph, "%s = sparse_attention(%s%slayout=%s);", results, d->args.items,
                     one_in(d, 2) ? "causal=true, " : "", weft_token_layouts[d->layout]);
    if (f->sinks)
        add_sinks(d, f, size, queries);
    /* Errors are relative, and a positive seed for lse keeps a lone key's gradients away from 0. */
    weft_text_printf(&d->graph, "seed lse: f32[%s,%d] = 3,5,4", seed_dims(d, &d->queries),
                     size.heads);
    return size;
}

/* How many keys a row of queries may name, or -1 for a pad row. */
static int keys_of_row(const draw *d, int row) {
    if (d->layout != WEFT_THD)
        return d->keys.rows;
    const side *q = &d->queries;
    for (int b = 0; b < d->batch; b++)
        if (row >= q->starts[b] && row - q->starts[b] < q->lengths[b + 1] - q->lengths[b])
            return d->keys.lengths[b + 1] - d->keys.lengths[b];
    return -1;
}

/* In any order and with repeats. Some rows are empty, and pad rows hold what no sequence allows. */
static void choose_keys(draw *d, int32_t *indices, int slots) {
    int rows = d->queries.rows * (d->layout == WEFT_THD ? 1 : d->batch);
    for (int row = 0; row < rows; row++) {
        int keys = keys_of_row(d, row);
        bool empty = keys == 0 || one_in(d, 10);
        for (int slot = 0; slot < slots; slot++)
            *indices++ = keys < 0 ? INT32_MAX : empty || one_in(d, 5) ? -1 : below(d, keys);
    }
}

static void equals_the_reference(void **state) {
    draw *d = *state;
    sketch s;
    features f = draw_features(d);
    finish_features(d);
    shape size = write_graph(d, &f);
    parse_draw(d, &s);
    choose_keys(d, tensor_list_get(&s.inputs, "indices")->data, size.slots);
    poison_padding(d, &s, &d->queries,
                   (const char *[]){"q", "scores", "grad.o", "grad.lse", "grad.lse1", NULL});
    poison_padding(d, &s, &d->keys, (const char *[]){"k", "v", NULL});
    check_draw(d, &s);
}

int main(void) {
    return run_draws(equals_the_reference, 5, 100);
}
