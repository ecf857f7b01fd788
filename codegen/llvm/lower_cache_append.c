#include "codegen/llvm/lower_tokens.h"
#include "graph/ops/attention.h"

weft_status weft_cpu_lower_append(weft_lowering *lowering) {
    const weft_call *call = lowering->call;
    const weft_type *x = &call->in[WEFT_APPEND_X];
    weft_paging paging = weft_call_paging(call, WEFT_APPEND_CACHE, WEFT_APPEND_TABLE);
    cpu_append_config config = {.row_bytes = weft_width(x) * (int64_t)weft_dtype_size(x->dtype)};
    cpu_append_args args = {
        .batch = x->dims[0],
        .queries = x->dims[1],
        .kv_heads = x->dims[2],
        .paging = weft_cpu_paging(&paging),
    };
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_append_args, cache, WEFT_SLOT_OUT),
        WEFT_POINTER(cpu_append_args, x, WEFT_SLOT_IN + WEFT_APPEND_X),
        WEFT_CPU_PAGING_POINTERS(cpu_append_args, WEFT_SLOT_IN + WEFT_APPEND_TABLE,
                                 WEFT_SLOT_IN + WEFT_APPEND_POSITIONS),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_cache_append,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, args.kv_heads,
                                args.batch * args.queries * (8 + config.row_bytes / 8)),
    };
    return weft_cpu_emit(lowering, &launch);
}
