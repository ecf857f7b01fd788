/* What the rules for attention, its backward pass and its merges share. */
#ifndef WEFT_CODEGEN_LLVM_LOWER_ATTENTION_H
#define WEFT_CODEGEN_LLVM_LOWER_ATTENTION_H

#include "codegen/llvm/lower.h"
#include "graph/ops/attention.h"

#define WEFT_CPU_ATTENTION_INPUT(member, port) \
    WEFT_POINTER(cpu_attention_args, member, WEFT_SLOT_IN + (port))

/* The pointers to attention's inputs, for arguments that start with a cpu_attention_args. */
#define WEFT_CPU_ATTENTION_INPUTS(ports)                                                          \
    WEFT_CPU_ATTENTION_INPUT(q, WEFT_ATTENTION_Q), WEFT_CPU_ATTENTION_INPUT(k, WEFT_ATTENTION_K), \
        WEFT_CPU_ATTENTION_INPUT(v, WEFT_ATTENTION_V),                                            \
        WEFT_CPU_ATTENTION_INPUT(scales, WEFT_ATTENTION_SCALES),                                  \
        WEFT_CPU_ATTENTION_INPUT(key_mask, WEFT_ATTENTION_KEY_MASK),                              \
        WEFT_CPU_ATTENTION_INPUT(bias, WEFT_ATTENTION_BIAS),                                      \
        WEFT_CPU_ATTENTION_INPUT(slopes, WEFT_ATTENTION_SLOPES),                                  \
        WEFT_CPU_ATTENTION_INPUT(sinks, WEFT_ATTENTION_SINK),                                     \
        WEFT_CPU_ATTENTION_INPUT(rng, WEFT_ATTENTION_RNG),                                        \
        WEFT_CPU_ATTENTION_INPUT(packing.queries.lengths, (ports).query_lengths),                 \
        WEFT_CPU_ATTENTION_INPUT(packing.queries.starts, (ports).query_starts),                   \
        WEFT_CPU_ATTENTION_INPUT(packing.keys.lengths, (ports).key_lengths),                      \
        WEFT_CPU_ATTENTION_INPUT(packing.keys.starts, (ports).key_starts),                        \
        WEFT_POINTER(cpu_attention_args, packing.fault, WEFT_SLOT_FAULT)

cpu_attention_config weft_cpu_attention_config(const weft_attention *attention);
cpu_attention_args weft_cpu_attention_args(const weft_attention *attention);

/* Doubles the rows of a block, if there are blocks to spare and one then fills at most half of the
 * second-level cache. */
void weft_cpu_raise_blocks(const weft_lowering *lowering, const weft_attention *attention,
                           cpu_attention_args *args);

/* Merges f32 parts that lie one after the other into the node's own `out` and `lse`. */
weft_status weft_cpu_merge_stacked(weft_lowering *lowering, weft_cpu_source outs,
                                   weft_cpu_source lses, int64_t parts);

#endif
