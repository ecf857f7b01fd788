/* Multi-head latent attention: every head's key and value are projections of one narrow vector,
 * which is all that is cached. */
#include "models/builder.h"
#include "models/parts/softmax.h"

enum { MOST_HEADS = 4096 }; /* That are expanded, since each takes memory as the model opens. */

typedef struct latent_attention {
    int64_t heads, plain_width, rope_width, value_width;
    int64_t latent_width, q_latent_width; /* The second is 0 if queries come from the stream. */
    weft_linear_part q_down, q, kv_down, kv_up, out;
    weft_norm_part q_norm, kv_norm;
    weft_rope_part rope;
    weft_softmax_part softmax;
} latent_attention;

static weft_status read_sizes(const json_t *json, latent_attention *out) {
    WEFT_RETURN_IF(weft_field_count(json, "heads", WEFT_REQUIRED, WEFT_MAX_WIDTH / 2, &out->heads));
    int64_t most = WEFT_MAX_WIDTH / 2 / out->heads;
    WEFT_RETURN_IF(weft_field_count(json, "plain_width", WEFT_REQUIRED, most, &out->plain_width));
    WEFT_RETURN_IF(weft_field_count(json, "rope_width", WEFT_REQUIRED, most, &out->rope_width));
    WEFT_RETURN_IF(weft_field_count(json, "value_width", WEFT_REQUIRED, most, &out->value_width));
    WEFT_RETURN_IF(weft_field_count(json, "latent_width", WEFT_REQUIRED, most, &out->latent_width));
    return weft_field_count(json, "q_latent_width", WEFT_OPTIONAL, WEFT_MAX_WIDTH,
                            &out->q_latent_width);
}

static weft_status read_queries(const json_t *json, latent_attention *out) {
    WEFT_RETURN_IF(weft_linear_part_read(json, "q", WEFT_REQUIRED, &out->q));
    if (!out->q_latent_width) {
        WEFT_EXPECT(!weft_field_given(json, "q_down") && !weft_field_given(json, "q_norm"),
                    WEFT_E_INVALID, "\"q_down\" and \"q_norm\" need \"q_latent_width\"");
        return WEFT_OK;
    }
    WEFT_RETURN_IF(weft_linear_part_read(json, "q_down", WEFT_REQUIRED, &out->q_down));
    return weft_norm_part_read(json, "q_norm", WEFT_OPTIONAL, &out->q_norm);
}

static weft_status read_settings(const json_t *json, void *settings) {
    latent_attention *out = settings;
    WEFT_RETURN_IF(WEFT_FIELDS_ONLY(json, "type", "norm", "heads", "plain_width", "rope_width",
                                    "value_width", "latent_width", "q_latent_width", "rope",
                                    "q_down", "q_norm", "q", "kv_down", "kv_norm", "kv_up", "out",
                                    WEFT_SOFTMAX_FIELDS));
    WEFT_RETURN_IF(read_sizes(json, out));
    WEFT_RETURN_IF(weft_softmax_part_read(json, out->plain_width + out->rope_width, &out->softmax));
    WEFT_RETURN_IF(weft_rope_part_read(json, out->rope_width, &out->rope));
    WEFT_RETURN_IF(read_queries(json, out));
    WEFT_RETURN_IF(weft_linear_part_read(json, "kv_down", WEFT_REQUIRED, &out->kv_down));
    WEFT_RETURN_IF(weft_norm_part_read(json, "kv_norm", WEFT_OPTIONAL, &out->kv_norm));
    WEFT_RETURN_IF(weft_linear_part_read(json, "kv_up", WEFT_REQUIRED, &out->kv_up));
    WEFT_EXPECT(!out->kv_up.bias, WEFT_E_UNSUPPORTED, "\"kv_up\" cannot have a \"bias\"");
    return weft_linear_part_read(json, "out", WEFT_REQUIRED, &out->out);
}

/* Also runs the indexer, which reads what the queries are made from. */
static weft_value make_queries(weft_model_builder *builder, const latent_attention *part,
                               weft_value x) {
    weft_value source = x;
    int64_t width = builder->description->width, head_width = part->plain_width + part->rope_width;
    if (part->q_latent_width) {
        source = weft_linear_part_build(builder, &part->q_down, 1, x, width, part->q_latent_width);
        width = part->q_latent_width;
        source = weft_norm_part_build(builder, &part->q_norm, source, width);
    }
    weft_softmax_part_select(builder, &part->softmax, x, source, width);
    weft_value q =
        weft_linear_part_build(builder, &part->q, 1, source, width, part->heads * head_width);
    return weft_rope_part_build(builder, &part->rope,
                                weft_build_heads(builder, q, part->heads, head_width),
                                part->plain_width);
}

typedef struct latent_keys {
    weft_value latent;  /* [B,S,latent_width] */
    weft_value rotated; /* [B,S,1,rope_width], the end of every head's key. */
} latent_keys;

static latent_keys make_keys(weft_model_builder *builder, const latent_attention *part,
                             weft_value x) {
    weft_value both =
        weft_linear_part_build(builder, &part->kv_down, 1, x, builder->description->width,
                               part->latent_width + part->rope_width);
    weft_value latent = weft_build_channels(builder, both, 0, part->latent_width);
    latent = weft_norm_part_build(builder, &part->kv_norm, latent, part->latent_width);
    weft_value end = weft_build_channels(builder, both, part->latent_width, part->rope_width);
    end = weft_build_heads(builder, end, 1, part->rope_width);
    return (latent_keys){latent, weft_rope_part_build(builder, &part->rope, end, 0)};
}

static weft_value join(weft_model_builder *builder, weft_value a, weft_value b) {
    return WEFT_APPLY(builder->graph, "concat", WEFT_IN("a", a), WEFT_IN("b", b));
}

static double one(const void *settings, int64_t index) {
    (void)settings;
    (void)index;
    return 1;
}

static weft_value for_each_head(weft_model_builder *builder, const latent_attention *part,
                                weft_value x) {
    weft_computed_request request = {"ones", part->heads, MOST_HEADS, one, part};
    weft_value ones = weft_build_computed(builder, &request, builder->form.dtype);
    ones = WEFT_APPLY(builder->graph, "reshape", WEFT_IN("x", ones),
                      WEFT_INTS("shape", part->heads, 1));
    return WEFT_APPLY(builder->graph, "mul", WEFT_IN("a", x), WEFT_IN("b", ones));
}

/* Makes each head's keys and values. With many queries to a key, their narrower products repay
 * that. */
static weft_value attend_expanded(weft_model_builder *builder, const latent_attention *part,
                                  weft_value q, latent_keys keys) {
    int64_t head_rows = part->plain_width + part->value_width;
    weft_value both = weft_linear_part_build(builder, &part->kv_up, 1, keys.latent,
                                             part->latent_width, part->heads * head_rows);
    both = weft_build_heads(builder, both, part->heads, head_rows);
    weft_attention_operands operands = {.q = q,
                                        .heads = part->heads,
                                        .kv_heads = part->heads,
                                        .key_width = part->plain_width + part->rope_width,
                                        .value_width = part->value_width};
    weft_value plain = weft_build_channels(builder, both, 0, part->plain_width);
    operands.k = join(builder, plain, for_each_head(builder, part, keys.rotated));
    operands.v = weft_build_channels(builder, both, part->plain_width, part->value_width);
    return weft_softmax_part_build(builder, &part->softmax, &operands);
}

/* Attends to the latent itself: kv_up's key rows go into the queries, and its value rows apply to
 * the result. */
static weft_value attend_absorbed(weft_model_builder *builder, const latent_attention *part,
                                  weft_value q, weft_attention_operands operands) {
    int64_t rows = part->heads * (part->plain_width + part->value_width);
    weft_value up =
        weft_linear_part_values(builder, &part->kv_up, 1, part->latent_width, rows).weight;
    weft_value plain = weft_build_channels(builder, q, 0, part->plain_width);
    plain = WEFT_APPLY(builder->graph, "head_linear", WEFT_IN("x", plain), WEFT_IN("w", up),
                       WEFT_INT("rows", part->plain_width), WEFT_FLAG("transposed", true));
    operands.q =
        join(builder, plain, weft_build_channels(builder, q, part->plain_width, part->rope_width));
    weft_value mixed = weft_softmax_part_build(builder, &part->softmax, &operands);
    return WEFT_APPLY(builder->graph, "head_linear", WEFT_IN("x", mixed), WEFT_IN("w", up),
                      WEFT_INT("first_row", part->plain_width));
}

static weft_value build(weft_model_builder *builder, const void *settings, weft_value x) {
    const latent_attention *part = settings;
    weft_value q = make_queries(builder, part, x);
    latent_keys keys = make_keys(builder, part, x);
    weft_attention_operands latent = {.heads = part->heads,
                                      .kv_heads = 1,
                                      .key_width = part->latent_width + part->rope_width,
                                      .value_width = part->latent_width};
    latent.k =
        join(builder, weft_build_heads(builder, keys.latent, 1, part->latent_width), keys.rotated);
    latent = weft_softmax_part_cache(builder, latent);
    /* Learned sinks are latents too. */
    bool absorbs = weft_attends_to_cache(&builder->form) || part->softmax.selection ||
                   part->softmax.sink_count;
    weft_value mixed = absorbs ? attend_absorbed(builder, part, q, latent)
                               : attend_expanded(builder, part, q, keys);
    return weft_project_heads(builder, &part->out, mixed, part->heads * part->value_width);
}

static weft_selection selection_of(const void *settings) {
    return ((const latent_attention *)settings)->softmax.selection;
}

const weft_block_kind weft_latent_attention = {sizeof(latent_attention), read_settings, build,
                                               selection_of};
