/* Merges of attention over disjoint keys. */
#include "codegen/llvm/lower_attention.h"

static const int64_t FLOAT_BYTES = sizeof(float);

typedef struct merge_job {
    weft_cpu_source outs[2], lses[2]; /* The first two parts. */
    weft_dtype part_dtype;
    int64_t parts;
} merge_job;

/* Merges into the node's own `out` and `lse`. */
static weft_status emit_merge(weft_lowering *lowering, const merge_job *job) {
    const weft_type *out = &lowering->call->out[WEFT_ATTENTION_OUT];
    cpu_merge_config config = {
        .width = weft_width(out), .part_dtype = job->part_dtype, .dtype = out->dtype};
    cpu_merge_args args = {.parts = job->parts, .rows = weft_rows(out)};
    for (int i = 0; i < 2; i++) {
        args.outs[i] = weft_slot_offset(job->outs[i].offset);
        args.lses[i] = weft_slot_offset(job->lses[i].offset);
    }
    const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_merge_args, outs[0], job->outs[0].slot),
        WEFT_POINTER(cpu_merge_args, outs[1], job->outs[1].slot),
        WEFT_POINTER(cpu_merge_args, lses[0], job->lses[0].slot),
        WEFT_POINTER(cpu_merge_args, lses[1], job->lses[1].slot),
        WEFT_POINTER(cpu_merge_args, out, WEFT_SLOT_OUT + WEFT_ATTENTION_OUT),
        WEFT_POINTER(cpu_merge_args, lse, WEFT_SLOT_OUT + WEFT_ATTENTION_LSE),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_merge,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, args.rows, 4 * job->parts * cpu_vectors(config.width)),
        .workspace_bytes = job->parts * WEFT_VECTOR_BYTES,
    };
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_merge_stacked(weft_lowering *lowering, weft_cpu_source outs,
                                   weft_cpu_source lses, int64_t parts) {
    const weft_type *out = &lowering->call->out[WEFT_ATTENTION_OUT];
    merge_job job = {
        .outs = {outs, {outs.slot, outs.offset + weft_elements(out) * FLOAT_BYTES}},
        .lses = {lses, {lses.slot, lses.offset + weft_rows(out) * FLOAT_BYTES}},
        .part_dtype = WEFT_F32,
        .parts = parts,
    };
    return emit_merge(lowering, &job);
}

weft_status weft_cpu_lower_merge(weft_lowering *lowering) {
    merge_job job = {
        .outs = {{WEFT_SLOT_IN + WEFT_MERGE_OUT_A, 0}, {WEFT_SLOT_IN + WEFT_MERGE_OUT_B, 0}},
        .lses = {{WEFT_SLOT_IN + WEFT_MERGE_LSE_A, 0}, {WEFT_SLOT_IN + WEFT_MERGE_LSE_B, 0}},
        .part_dtype = lowering->call->in[WEFT_MERGE_OUT_A].dtype,
        .parts = 2,
    };
    return emit_merge(lowering, &job);
}

weft_status weft_cpu_lower_parts(weft_lowering *lowering) {
    return weft_cpu_merge_stacked(lowering, (weft_cpu_source){WEFT_SLOT_IN + WEFT_PARTS_OUT, 0},
                                  (weft_cpu_source){WEFT_SLOT_IN + WEFT_PARTS_LSE, 0},
                                  lowering->call->in[WEFT_PARTS_OUT].dims[0]);
}
