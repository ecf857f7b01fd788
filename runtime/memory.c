/* Device memory, counted against each rank's limit. */
#include "base/clock.h"
#include "runtime/context.h"

static void count_memory(weft_context *context, int rank, int64_t change) {
    int64_t used = context->rank[rank].used_bytes += change;
    weft_trace_count(context->trace, "memory", rank, weft_now_ns(), used);
    if (weft_trace_recording(context->trace) == WEFT_RECORD_MEMORY)
        weft_snapshot_note_allocated(context->snapshot, rank, used);
}

weft_status weft_memory_alloc(weft_context *context, int rank, int64_t bytes, weft_memory *out) {
    *out = (weft_memory){0};
    if (bytes == 0)
        return WEFT_OK;
    int64_t limit = context->options.memory_limit;
    int64_t used = context->rank[rank].used_bytes;
    WEFT_EXPECT(!limit || used + bytes <= limit, WEFT_E_MEMORY,
                "rank %d needs %lld bytes beside the %lld that it holds, and its limit is %lld",
                rank, (long long)bytes, (long long)used, (long long)limit);
    weft_address address = 0;
    WEFT_RETURN_IF(context->backend->alloc(context->rank[rank].device, bytes, &address));
    *out = (weft_memory){address, bytes, rank};
    count_memory(context, rank, bytes);
    return WEFT_OK;
}

void weft_memory_release(weft_context *context, weft_memory *memory) {
    if (memory->bytes) {
        context->backend->release(context->rank[memory->rank].device, memory->address,
                                  memory->bytes);
        count_memory(context, memory->rank, -memory->bytes);
    }
    *memory = (weft_memory){0};
}
