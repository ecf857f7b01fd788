/* A property test: expert layers with random routers, gates, sizes, dtypes, modes and ranks, fused
 * or not, with shared experts or not, forward and backward, are never refused and equal their plain
 * run on the reference. */
#include "tests/devices/draw.h"

#include <string.h>

/* What kernels are specialised on. */
typedef struct features {
    const char *dtype, *activation;
    int width, hidden;
    bool interleaved, input_major, biased, fused;
} features;

static features draw_features(draw *d) {
    static const char *const dtypes[] = {"f32", "f16", "bf16"};
    static const char *const gates[] = {"silu", "gelu", "gelu_tanh", "clamped"};
    static const int widths[] = {7, 16, 24, 32, 64};
    features f = {.dtype = PICK(d, dtypes)};
    f.activation = PICK(d, gates);
    f.width = PICK(d, widths);
    f.hidden = PICK(d, widths);
    f.interleaved = one_in(d, 2);
    f.input_major = one_in(d, 2);
    f.biased = one_in(d, 2);
    f.fused = !one_in(d, 3);
    return f;
}

/* The logits are an f32 input, so that rounding cannot change a choice. Normalised or softmaxed
 * alone, a single weight would have a gradient of nothing but noise. */
static const char *draw_router(draw *d, const char *tokens, int experts, int groups, bool grad) {
    static const char *const scores[] = {"softmax_topk", "sigmoid", "topk_softmax"};
    int top_groups = 1 + below(d, groups);
    int top_k = 1 + below(d, (int)weft_min((int64_t)experts / groups * top_groups, 4));
    const char *score = scores[below(d, top_k > 1 ? 3 : 2)];
    bool normalize = top_k > 1 && one_in(d, 2), corrected = one_in(d, 2);
    return text_of("l: f32[%s,%d]%s; k: f32[%d] spread 0.3; i,g = moe_route(logits=l, %s"
                   "top_k=%d, score=%s, groups=%d, top_groups=%d, normalize=%s, scale=1.5);",
                   tokens, experts, grad ? " grad" : "", experts,
                   corrected ? "correction_bias=k, " : "", top_k, score, groups, top_groups,
                   normalize ? "true" : "false");
}

static const char *product(const features *f, int experts, const char *x, int depth, int width,
                           const char *y) {
    return text_of("w%1$s: param %2$s[%3$d,%4$d,%5$d] spread 0.2 grad; b%1$s: %2$s[%3$d,%6$d] grad;"
                   "%1$s = grouped_matmul(x=%7$s, w=w%1$s, counts=c, w_layout=%8$s%9$s);",
                   y, f->dtype, experts, f->input_major ? depth : width,
                   f->input_major ? width : depth, width, x, f->input_major ? "io" : "oi",
                   f->biased ? text_of(", bias=b%s", y) : "");
}

static const char *draw_layer(draw *d, const features *f) {
    int batch = 1 + below(d, 2), length = below(d, one_in(d, 4) ? 6 : one_in(d, 6) ? 150 : 40);
    const char *tokens = text_of(one_in(d, 4) ? "S=%2$d,%1$d" : "%1$d,S=%2$d", batch, length);
    int groups = 1 + below(d, 3), experts = groups * (1 + below(d, 4));
    bool is_f32 = strcmp(f->dtype, "f32") == 0;
    /* A few tokens' logits get their gradient from a few dot products, which may cancel to below
     * the rounding of 16-bit rows. */
    const char *router = draw_router(d, tokens, experts, groups, is_f32 || batch * length > 5);
    const char *tables = one_in(d, 4) ? "c!,r!" : "c,r";
    /* No 16-bit product comes near its limit, where rounding would decide a gradient. */
    return text_of("%s x: %s[%s,%d] grad; p,%s = moe_permute(x=x, indices=i, experts=%d);"
                   "%s f = glu(x=h, activation=%s, interleaved=%s, limit=%d); %s"
                   "y = moe_unpermute(x=o, rows=r, weights=g)",
                   router, f->dtype, tokens, f->width, tables, experts,
                   product(f, experts, "p", f->width, 2 * f->hidden, "h"), f->activation,
                   f->interleaved ? "true" : "false", is_f32 ? 1 : 20,
                   product(f, experts, "f", f->hidden, f->width, "o"));
}

static void equals_the_reference(void **state) {
    draw *d = *state;
    sketch s;
    features f = draw_features(d);
    finish_features(d);
    d->disabled_pass = f.fused ? NULL : "fuse-moe";
    weft_text_printf(&d->graph, "%s", draw_layer(d, &f));
    d->expert_parallel = one_in(d, 2);
    parse_draw(d, &s);
    check_draw(d, &s);
}

int main(void) {
    return run_draws(equals_the_reference, 1, 200);
}
