#include "codegen/nvrtc/lower_tokens.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/attention.h"

weft_status weft_nvrtc_lower_cache_append(weft_lowering *lowering) {
    const weft_type *x = &lowering->call->in[WEFT_APPEND_X];
    weft_paging paging = weft_call_paging(lowering->call, WEFT_APPEND_CACHE, WEFT_APPEND_TABLE);
    int64_t row_bytes = weft_width(x) * (int64_t)weft_dtype_size(x->dtype);
    int unit = weft_nvrtc_run(row_bytes, 16);
    weft_cuda_append_args args = {
        .units = weft_type_bytes(x) / unit, .sequence_tokens = x->dims[1], .unit_bytes = unit};
    weft_instance instance = WEFT_INSTANCE("cache_append", args);
    args.kv_heads = weft_instance_size(&instance, x->dims[2], "the number of heads");
    args.row_units = weft_instance_size(&instance, row_bytes / unit, "the width");
    weft_instance_output(&instance, &args.cache, 0);
    weft_instance_input(&instance, &args.x, WEFT_APPEND_X);
    weft_instance_pages(&instance, &args.pages, &paging, WEFT_APPEND_TABLE, WEFT_APPEND_POSITIONS);
    return weft_instance_launch_threads(&instance, lowering, args.units);
}
