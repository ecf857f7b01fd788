/* Small steps that several parts take. */
#include "models/builder.h"

weft_value weft_build_heads(weft_model_builder *builder, weft_value x, int64_t heads,
                            int64_t width) {
    return WEFT_APPLY(builder->graph, "reshape", WEFT_IN("x", x),
                      WEFT_INTS("shape", builder->form.batch, builder->tokens, heads, width));
}

weft_value weft_build_packed(weft_model_builder *builder, weft_value x, int64_t heads,
                             int64_t width) {
    if (!x || !builder->training.document_ends)
        return x;
    return WEFT_APPLY(builder->graph, "reshape", WEFT_IN("x", x),
                      WEFT_INTS("shape", builder->tokens, heads, width));
}

weft_value weft_build_channels(weft_model_builder *builder, weft_value x, int64_t start,
                               int64_t count) {
    return WEFT_APPLY(builder->graph, "slice", WEFT_IN("x", x), WEFT_INT("start", start),
                      WEFT_INT("end", start + count));
}

/* Unlike `mul`, a cast takes its factor in f32. */
weft_value weft_build_scaled(weft_model_builder *builder, weft_value x, double factor,
                             weft_dtype dtype) {
    if (factor == 1 && dtype == builder->form.dtype)
        return x;
    weft_value scale = factor == 1
                           ? WEFT_NO_VALUE
                           : WEFT_APPLY(builder->graph, "constant", WEFT_FLOAT("value", factor));
    return WEFT_APPLY(builder->graph, "cast", WEFT_IN("x", x), WEFT_IN("scale", scale),
                      WEFT_TEXT("dtype", weft_dtype_name(dtype)));
}
