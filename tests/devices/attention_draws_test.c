/* A property test: attention with random features, shapes, modes and ranks, forward and backward,
 * is never refused and equals its plain run on the reference. */
#include "tests/devices/draw.h"

#include <string.h>

/* What kernels are specialised on, and then the heads. */
typedef struct features {
    const char *dtype, *bias_dtype, *softmax;
    int key_width, value_width;
    bool latent, shared_kv, key_mask, slopes, softcap, dropout, bias_gradient;
    const char *fp8; /* Attributes. */
    int heads, kv_heads;
} features;

static void draw_features(draw *d, features *f) {
    static const char *const dtypes[] = {"f32", "f16", "bf16"};
    static const char *const softmaxes[] = {"vanilla", "vanilla", "off_by_one", "learnable"};
    static const int widths[] = {5, 8, 16, 16, 24, 32, 32, 64, 96, 128};
    f->dtype = PICK(d, dtypes);
    f->bias_dtype = one_in(d, 2) ? NULL : one_in(d, 2) ? "f32" : f->dtype;
    f->bias_gradient = !one_in(d, 4);
    f->softmax = PICK(d, softmaxes);
    d->layout = (weft_token_layout)below(d, 3);
    f->key_width = PICK(d, widths);
    f->value_width = one_in(d, 2) ? f->key_width : PICK(d, widths);
    f->latent = f->value_width <= f->key_width && one_in(d, 4);
    f->shared_kv = one_in(d, 8);
    f->key_mask = !f->shared_kv && one_in(d, 3);
    f->slopes = one_in(d, 3);
    f->softcap = one_in(d, 3);
    f->dropout = one_in(d, 3);
}

static void add_bias(draw *d, const features *f) {
    bool named = d->layout != WEFT_THD && one_in(d, 2);
    int batch = one_in(d, 2) ? 1 : d->batch, heads = one_in(d, 2) ? 1 : f->heads;
    const char *rows = named ? d->queries.dim : text_of("%d", d->queries.longest);
    const char *columns = named ? d->keys.dim : text_of("%d", d->keys.longest);
    add_input(d, "bias",
              text_of("%s[%d,%d,%s,%s]%s", f->bias_dtype, batch, heads, one_in(d, 4) ? "1" : rows,
                      columns, f->bias_gradient ? " grad" : ""));
}

static void add_operands(draw *d, const features *f) {
    const char *keys = f->shared_kv ? d->keys.dim : token_dims(d, &d->keys);
    add_input(
        d, "q",
        text_of("%s[%s,%d,%d] grad", f->dtype, token_dims(d, &d->queries), f->heads, f->key_width));
    add_input(d, "k", text_of("%s[%s,%d,%d] grad", f->dtype, keys, f->kv_heads, f->key_width));
    if (f->latent)
        weft_text_printf(&d->args, "v_dim=%d, ", f->value_width);
    else
        add_input(d, "v",
                  text_of("%s[%s,%d,%d] grad", f->dtype, keys, f->kv_heads, f->value_width));
    if (d->layout == WEFT_THD)
        add_packing(d, "cu_seqlens_q", &d->queries);
    if (d->layout == WEFT_THD && d->cross && !f->shared_kv)
        add_packing(d, "cu_seqlens_kv", &d->keys);
}

static void add_options(draw *d, const features *f) {
    if (f->key_mask) {
        const char *keys = one_in(d, 4) ? text_of("%d", d->keys.rows) : d->keys.dim;
        add_input(d, "key_mask",
                  d->layout == WEFT_THD ? text_of("bool[%s]", keys)
                                        : text_of("bool[%d,%s]", d->batch, keys));
    }
    if (f->bias_dtype)
        add_bias(d, f);
    if (f->slopes)
        add_input(d, "alibi_slopes",
                  text_of("f32[%s%d] = 0.25,0.02,0.1,0.004,0.5",
                          one_in(d, 2) ? text_of("%d,", d->batch) : "", f->heads));
    if (strcmp(f->softmax, "learnable") == 0)
        add_input(d, "sink", text_of("f32[%d] grad", f->heads));
    if (f->dropout)
        add_input(d, "rng", "i64[2] in 0..1000000");
    if (one_in(d, 3)) {
        int left = below(d, one_in(d, 2) ? 6 : 40) - 1, right = below(d, 8) - 1;
        weft_text_printf(&d->args, "window=[%d,%d], ", left, right);
    }
    weft_text_printf(&d->args, "%s", f->fp8);
    weft_text_printf(&d->args, "%s%s%s%s%slayout=%s, softmax=%s", f->dropout ? "dropout=0.3, " : "",
                     f->softcap ? "softcap=2.5, " : "", f->shared_kv ? "shared_kv=true, " : "",
                     one_in(d, 4) ? "scale=0.2, " : "", one_in(d, 3) ? "" : "causal=true, ",
                     weft_token_layouts[d->layout], f->softmax);
}

static void write_graph(draw *d, features *f) {
    static const int kv_heads[] = {1, 1, 2, 2, 3, 4}, groups[] = {1, 1, 2, 3};
    bool packed = d->layout == WEFT_THD;
    d->batch = 1 + below(d, packed ? MOST_SEQUENCES : 2);
    f->kv_heads = PICK(d, kv_heads);
    f->heads = f->kv_heads * PICK(d, groups);
    d->cross = f->shared_kv || one_in(d, 3);
    d->queries = draw_side(d, "S", packed);
    d->keys = d->cross ? draw_side(d, "T", packed && !f->shared_kv) : d->queries;
    add_operands(d, f);
    add_options(d, f);
    weft_text_printf(&d->graph, "o,lse%s = attention(%s);", one_in(d, 2) ? ",top" : "",
                     d->args.items);
    /* With a single key the exact dq is 0, and a short sum may cancel. Errors are relative, so a
     * positive seed for lse keeps such gradients away from 0. */
    weft_text_printf(&d->graph, "seed lse: f32[%s,%d] = 3,5,4", seed_dims(d, &d->queries),
                     f->heads);
}

static void check_with(draw *d, const char *fp8) {
    features f = {.fp8 = fp8};
    sketch s;
    draw_features(d, &f);
    finish_features(d);
    write_graph(d, &f);
    parse_draw(d, &s);
    poison_padding(d, &s, &d->queries, (const char *[]){"q", "grad.o", "grad.lse", NULL});
    if (!f.shared_kv)
        poison_padding(d, &s, &d->keys, (const char *[]){"k", "v", NULL});
    /* Both sides round the same operands, but a weight near a tie may go either way. */
    if (fp8[0])
        s.coarsest = WEFT_BF16;
    check_draw(d, &s);
}

static void equals_the_reference(void **state) {
    check_with(*state, "");
}

static void equals_it_in_fp8(void **state) {
    static const char *const recipes[] = {"fp8=current, ", "fp8=mxfp8, ", "fp8=delayed, ",
                                          "fp8=mxfp8, fp8_backward=false, ",
                                          "fp8=current, fp8_backward=false, "};
    draw *d = *state;
    check_with(d, recipes[d->number % WEFT_COUNT(recipes)]);
}

int main(void) {
    return run_draws(equals_the_reference, 50, 300) | run_draws(equals_it_in_fp8, 5, 100);
}
