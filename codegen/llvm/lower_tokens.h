/* From a weft_tokens to the arguments of kernels_src/cpu/tokens.h. */
#ifndef WEFT_CODEGEN_LLVM_LOWER_TOKENS_H
#define WEFT_CODEGEN_LLVM_LOWER_TOKENS_H

#include "codegen/llvm/lower.h"
#include "graph/ops/tokens.h"
#include "kernels_src/cpu/token_args.h"

#define WEFT_CPU_TOKEN_POINTER(offset, member, slot) \
    {(uint16_t)((offset) + offsetof(cpu_tokens, member)), (uint16_t)(slot)}

/* The pointers of a cpu_tokens that lies `offset` bytes into the arguments. */
#define WEFT_CPU_TOKEN_POINTERS(offset, tokens)                                                \
    WEFT_CPU_TOKEN_POINTER(offset, packing.queries.lengths, (tokens).packing.query_lengths),   \
        WEFT_CPU_TOKEN_POINTER(offset, packing.queries.starts, (tokens).packing.query_starts), \
        WEFT_CPU_TOKEN_POINTER(offset, packing.keys.lengths, (tokens).packing.key_lengths),    \
        WEFT_CPU_TOKEN_POINTER(offset, packing.keys.starts, (tokens).packing.key_starts),      \
        WEFT_CPU_TOKEN_POINTER(offset, packing.fault, WEFT_SLOT_FAULT),                        \
        WEFT_CPU_TOKEN_POINTER(offset, paging.table, (tokens).table_port),                     \
        WEFT_CPU_TOKEN_POINTER(offset, paging.positions, (tokens).positions_port),             \
        WEFT_CPU_TOKEN_POINTER(offset, paging.fault, WEFT_SLOT_FAULT)

/* Those of a member called `paging`. */
#define WEFT_CPU_PAGING_POINTERS(type, table_slot, positions_slot) \
    WEFT_POINTER(type, paging.table, table_slot),                  \
        WEFT_POINTER(type, paging.positions, positions_slot),      \
        WEFT_POINTER(type, paging.fault, WEFT_SLOT_FAULT)

cpu_share weft_cpu_share(const weft_share *share);
cpu_paging weft_cpu_paging(const weft_paging *paging);
cpu_tokens weft_cpu_tokens(const weft_tokens *tokens);

#endif
