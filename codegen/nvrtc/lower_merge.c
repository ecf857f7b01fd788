/* Merges of partial attention results. */
#include "codegen/nvrtc/instance.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/attention.h"

typedef struct place {
    int slot;
    int64_t offset;
} place;

typedef struct merge_job {
    weft_dtype dtype; /* Of the parts. */
    int64_t parts;
    place outs[2], lses[2];
    bool block_per_row;
} merge_job;

static weft_status add_merge(weft_lowering *lowering, const merge_job *job) {
    const weft_type *out = &lowering->call->out[WEFT_ATTENTION_OUT];
    weft_cuda_merge_args args = {.rows = weft_rows(out)};
    weft_instance instance = WEFT_INSTANCE("merge", args);
    int row_threads = job->block_per_row ? instance.threads : 32;
    args.parts = weft_instance_size(&instance, job->parts, "the number of parts");
    args.width = weft_instance_size(&instance, weft_width(out), "the width");
    for (int i = 0; i < 2; i++) {
        weft_instance_point(&instance, &args.outs[i], job->outs[i].slot, job->outs[i].offset);
        weft_instance_point(&instance, &args.lses[i], job->lses[i].slot, job->lses[i].offset);
    }
    weft_instance_output(&instance, &args.out, WEFT_ATTENTION_OUT);
    weft_instance_output(&instance, &args.lse, WEFT_ATTENTION_LSE);
    weft_instance_type(&instance, "T", job->dtype);
    weft_instance_type(&instance, "Out", out->dtype);
    weft_instance_int(&instance, "run", args.width % 4 == 0 ? 4 : 1);
    weft_instance_int(&instance, "row_warps", row_threads / 32);
    return weft_instance_launch_threads(&instance, lowering, args.rows * row_threads);
}

/* Parts of f32 that follow each other in memory. */
static merge_job stacked_parts(const weft_lowering *lowering, int64_t parts, place outs,
                               place lses) {
    const weft_type *out = &lowering->call->out[WEFT_ATTENTION_OUT];
    return (merge_job){
        .dtype = WEFT_F32,
        .parts = parts,
        .outs = {outs, {outs.slot, outs.offset + 4 * weft_elements(out)}},
        .lses = {lses, {lses.slot, lses.offset + 4 * weft_rows(out)}},
    };
}

weft_status weft_nvrtc_merge_splits(weft_lowering *lowering, int parts, int64_t outs_offset,
                                    int64_t lses_offset) {
    merge_job job = stacked_parts(lowering, parts, (place){WEFT_SLOT_SCRATCH, outs_offset},
                                  (place){WEFT_SLOT_SCRATCH, lses_offset});
    /* Few rows come with many parts, and would leave most of the card idle. */
    job.block_per_row = weft_rows(&lowering->call->out[WEFT_ATTENTION_OUT]) <=
                        4 * (int64_t)lowering->target->processors;
    return add_merge(lowering, &job);
}

weft_status weft_nvrtc_lower_merge_parts(weft_lowering *lowering) {
    merge_job job = stacked_parts(lowering, lowering->call->in[WEFT_PARTS_OUT].dims[0],
                                  (place){WEFT_SLOT_IN + WEFT_PARTS_OUT, 0},
                                  (place){WEFT_SLOT_IN + WEFT_PARTS_LSE, 0});
    return add_merge(lowering, &job);
}

weft_status weft_nvrtc_lower_attention_merge(weft_lowering *lowering) {
    merge_job job = {
        .dtype = lowering->call->in[WEFT_MERGE_OUT_A].dtype,
        .parts = 2,
        .outs = {{WEFT_SLOT_IN + WEFT_MERGE_OUT_A, 0}, {WEFT_SLOT_IN + WEFT_MERGE_OUT_B, 0}},
        .lses = {{WEFT_SLOT_IN + WEFT_MERGE_LSE_A, 0}, {WEFT_SLOT_IN + WEFT_MERGE_LSE_B, 0}},
    };
    return add_merge(lowering, &job);
}
