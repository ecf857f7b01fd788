#include "models/parts/softmax.h"

#include "models/builder.h"

#include <math.h>

static weft_status read_sinks(const json_t *parent, weft_softmax_part *out) {
    weft_status status = WEFT_OK;
    json_t *json = NULL;
    WEFT_RETURN_IF(weft_json_object(parent, "sinks", WEFT_OPTIONAL, &json));
    if (!json)
        return WEFT_OK;
    WEFT_TRY(WEFT_FIELDS_ONLY(json, "count", "keys", "values"));
    WEFT_TRY(weft_field_count(json, "count", WEFT_REQUIRED, WEFT_MAX_WIDTH, &out->sink_count));
    WEFT_TRY(weft_json_string(json, "keys", WEFT_REQUIRED, &out->sink_keys));
    WEFT_TRY(weft_json_string(json, "values", WEFT_REQUIRED, &out->sink_values));
done:
    return weft_status_wrap(status, "sinks");
}

static weft_status read_selection(const json_t *parent, weft_softmax_part *out) {
    if (!weft_field_given(parent, "indexer"))
        return WEFT_OK;
    WEFT_EXPECT(!out->window, WEFT_E_UNSUPPORTED, "give \"window\" or \"indexer\", not both");
    const json_t *json = json_object_get(parent, "indexer");
    if (json_is_object(json)) {
        out->selection = WEFT_OWN_SELECTION;
        return weft_status_wrap(weft_indexer_part_read(json, &out->indexer), "indexer");
    }
    WEFT_EXPECT(json_is_string(json) && strcmp(json_string_value(json), "shared") == 0,
                WEFT_E_INVALID, "\"indexer\" must be an object or \"shared\"");
    out->selection = WEFT_SHARED_SELECTION;
    return WEFT_OK;
}

weft_status weft_softmax_part_read(const json_t *json, int64_t head_width, weft_softmax_part *out) {
    WEFT_RETURN_IF(weft_field_count(json, "window", WEFT_OPTIONAL, WEFT_MAX_CONTEXT, &out->window));
    out->scale = 1 / sqrt((double)head_width);
    WEFT_RETURN_IF(weft_field_positive(json, "scale", WEFT_OPTIONAL, &out->scale));
    WEFT_RETURN_IF(weft_json_string(json, "sink_logits", WEFT_OPTIONAL, &out->sink_logits));
    WEFT_RETURN_IF(read_sinks(json, out));
    return read_selection(json, out);
}

void weft_softmax_part_select(weft_model_builder *builder, const weft_softmax_part *part,
                              weft_value x, weft_value source, int64_t source_width) {
    weft_build_enter_window(builder, part->window);
    if (part->selection == WEFT_OWN_SELECTION)
        builder->selection =
            weft_indexer_part_build(builder, &part->indexer, x, source, source_width);
}

weft_attention_operands weft_softmax_part_cache(weft_model_builder *builder,
                                                weft_attention_operands operands) {
    weft_attention_operands cached = operands;
    cached.k = weft_build_cache(builder, operands.v ? "keys" : "latent", operands.k,
                                operands.kv_heads, operands.key_width);
    if (operands.v)
        cached.v = weft_build_cache(builder, "values", operands.v, operands.kv_heads,
                                    operands.value_width);
    return weft_attends_to_cache(&builder->form) ? cached : operands;
}

/* The operators take either the port "v" or the attribute "v_dim". */
static weft_arg values_of(const weft_attention_operands *in) {
    return in->v ? (weft_arg)WEFT_IN("v", in->v) : (weft_arg)WEFT_INT("v_dim", in->value_width);
}

/* A prompt is read as exactly as the tokens that follow it, which attend to the cache. */
static const char *fp8_recipe(const weft_model_builder *builder) {
    const weft_graph_form *form = &builder->form;
    if (!builder->description->fp8 || (form->purpose != WEFT_FOR_SCORING && !form->has_loss))
        return "none";
    /* Validation must leave no mark on the training's histories. */
    bool validates = form->training && !form->has_gradients;
    return validates && weft_delays_scales(builder->description) ? "current"
                                                                 : builder->description->fp8;
}

static weft_value attend_to_all(weft_model_builder *builder, const weft_softmax_part *part,
                                const weft_attention_operands *in, weft_value sink) {
    int64_t left = part->window - 1;
    if (weft_attends_to_cache(&builder->form))
        return WEFT_APPLY(builder->graph, "paged_attention", WEFT_IN("q", in->q),
                          WEFT_IN("k", in->k), values_of(in), WEFT_IN("sink", sink),
                          WEFT_IN("page_table", builder->page_table),
                          WEFT_IN("positions", builder->cache_positions),
                          WEFT_FLOAT("scale", part->scale), WEFT_INTS("window", left, -1));
    return WEFT_APPLY(builder->graph, "attention", WEFT_IN("q", in->q), WEFT_IN("k", in->k),
                      values_of(in), WEFT_IN("sink", sink), WEFT_IN("key_mask", builder->key_mask),
                      WEFT_TEXT("softmax", sink ? "learnable" : "vanilla"), WEFT_PACKING(builder),
                      WEFT_FLAG("causal", true), WEFT_FLOAT("scale", part->scale),
                      WEFT_INTS("window", left, -1), WEFT_TEXT("fp8", fp8_recipe(builder)),
                      WEFT_FLAG("fp8_backward", !builder->description->fp8_forward_only));
}

/* The indexer has already left out later keys and padding. */
static weft_value attend_to_selected(weft_model_builder *builder, const weft_softmax_part *part,
                                     const weft_attention_operands *in) {
    bool paged = weft_attends_to_cache(&builder->form);
    return WEFT_APPLY(builder->graph, "sparse_attention", WEFT_IN("q", in->q), WEFT_IN("k", in->k),
                      values_of(in), WEFT_IN("indices", builder->selection), WEFT_PACKING(builder),
                      WEFT_IN("page_table", paged ? builder->page_table : WEFT_NO_VALUE),
                      WEFT_IN("positions", paged ? builder->cache_positions : WEFT_NO_VALUE),
                      WEFT_FLOAT("scale", part->scale));
}

static weft_value learned(weft_model_builder *builder, const char *name, int64_t count,
                          int64_t heads, int64_t width) {
    weft_stored_request request = {.role = WEFT_ROLE_MATRIX,
                                   .names = {name},
                                   .shape = {count, heads * width},
                                   .never_decays = true};
    weft_value flat = weft_build_stored(builder, &request);
    return WEFT_APPLY(builder->graph, "reshape", WEFT_IN("x", flat),
                      WEFT_INTS("shape", count, heads, width));
}

/* After sparse attention, these are the nodes that fuse-sink-sparse looks for. */
static weft_value merge_sinks(weft_model_builder *builder, const weft_softmax_part *part,
                              const weft_attention_operands *in, weft_value out) {
    weft_graph *graph = builder->graph;
    weft_value lse = weft_graph_result(graph, out, "lse");
    weft_value k = learned(builder, part->sink_keys, part->sink_count, in->kv_heads, in->key_width);
    weft_value v =
        learned(builder, part->sink_values, part->sink_count, in->kv_heads, in->value_width);
    weft_value sinks = WEFT_APPLY(graph, "attention", WEFT_IN("q", in->q), WEFT_IN("k", k),
                                  WEFT_IN("v", v), WEFT_PACKING(builder),
                                  WEFT_FLAG("shared_kv", true), WEFT_FLOAT("scale", part->scale));
    weft_value sinks_lse = weft_graph_result(graph, sinks, "lse");
    return WEFT_APPLY(graph, "attention_merge", WEFT_IN("out_a", out), WEFT_IN("lse_a", lse),
                      WEFT_IN("out_b", sinks), WEFT_IN("lse_b", sinks_lse));
}

/* A further logit with no value leaves the keys sigmoid(lse - logit) of their weight. */
static weft_value discount(weft_model_builder *builder, weft_value out, weft_value lse,
                           weft_value sink, int64_t heads) {
    weft_graph *graph = builder->graph;
    weft_value share = WEFT_APPLY(graph, "sub", WEFT_IN("a", lse), WEFT_IN("b", sink));
    share = WEFT_APPLY(graph, "activation", WEFT_IN("x", share), WEFT_TEXT("function", "sigmoid"));
    share = WEFT_APPLY(graph, "cast", WEFT_IN("x", share),
                       WEFT_TEXT("dtype", weft_dtype_name(builder->form.dtype)));
    share = weft_build_heads(builder, share, heads, 1);
    return WEFT_APPLY(graph, "mul", WEFT_IN("a", out), WEFT_IN("b", share));
}

static void teach_indexer(weft_model_builder *builder, const weft_softmax_part *part,
                          const weft_attention_operands *in) {
    weft_value scores = weft_graph_result(builder->graph, builder->selection, "scores");
    weft_build_side_loss(builder, WEFT_INDEXER_LOSS,
                         WEFT_APPLY(builder->graph, "indexer_kl_loss", WEFT_IN("q", in->q),
                                    WEFT_IN("k", in->k), WEFT_IN("indices", builder->selection),
                                    WEFT_IN("scores", scores), WEFT_PACKING(builder),
                                    WEFT_FLOAT("scale", part->scale),
                                    WEFT_TEXT("reduction", "sum")));
}

weft_value weft_softmax_part_build(weft_model_builder *builder, const weft_softmax_part *part,
                                   const weft_attention_operands *operands) {
    weft_attention_operands in = *operands;
    in.q = weft_build_packed(builder, in.q, in.heads, in.key_width);
    in.k = weft_build_packed(builder, in.k, in.kv_heads, in.key_width);
    in.v = weft_build_packed(builder, in.v, in.kv_heads, in.value_width);
    weft_stored_request request = {
        .role = WEFT_ROLE_BIAS, .names = {part->sink_logits}, .shape = {in.heads}};
    weft_value sink = weft_build_stored_as(builder, &request, WEFT_F32);
    if (part->selection == WEFT_OWN_SELECTION && weft_build_wants(builder, WEFT_INDEXER_LOSS))
        teach_indexer(builder, part, &in);
    weft_value out = part->selection ? attend_to_selected(builder, part, &in)
                                     : attend_to_all(builder, part, &in, sink);
    if (part->sink_count)
        out = merge_sinks(builder, part, &in, out);
    weft_value lse =
        part->selection && sink ? weft_graph_result(builder->graph, out, "lse") : WEFT_NO_VALUE;
    if (builder->training.document_ends)
        out = weft_build_heads(builder, out, in.heads, in.value_width);
    return lse ? discount(builder, out, lse, sink, in.heads) : out;
}
