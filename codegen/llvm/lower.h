/* What the CPU's lowering rules share. */
#ifndef WEFT_CODEGEN_LLVM_LOWER_H
#define WEFT_CODEGEN_LLVM_LOWER_H

#include "codegen/llvm/jit.h"

enum { WEFT_VECTOR_BYTES = CPU_LANES * sizeof(float) };

typedef struct weft_cpu_launch {
    weft_cpu_kernel kernel;
    const void *config;
    size_t config_size;
    const weft_expr *formula;
    const void *args;
    size_t args_size;
    const weft_pointer *pointers;
    size_t pointer_count;
    int64_t tasks, workspace_bytes;
} weft_cpu_launch;

/* For the initialiser of a weft_cpu_launch. */
#define WEFT_CPU_CONFIG(value) .config = &(value), .config_size = sizeof(value)
#define WEFT_CPU_ARGS(value, fields)                                    \
    .args = &(value), .args_size = sizeof(value), .pointers = (fields), \
    .pointer_count = WEFT_COUNT(fields)

/* What a pointer in the arguments holds until its slot's address is added. */
static inline void *weft_slot_offset(int64_t bytes) {
    return (void *)(uintptr_t)bytes;
}

static inline const cpu_machine *weft_cpu_tuning(const weft_lowering *lowering) {
    return &weft_find_machine(lowering->target->arch)->tuning;
}

static inline int64_t weft_cpu_threads(const weft_lowering *lowering) {
    return weft_max(lowering->target->processors, 1);
}

/* The recipe points at `bytes`. */
weft_recipe weft_cpu_recipe_of(const weft_cpu_launch *launch, weft_cpu_recipe *bytes);

/* The launch's tasks go in grid[0], and each thread's workspace in shared_bytes. */
weft_status weft_cpu_emit(weft_lowering *lowering, const weft_cpu_launch *launch);

/* How many tasks suit `units` independent pieces of work that take about `cycles` each. Small jobs
 * get one, which runs on the calling thread. */
int64_t weft_cpu_tasks(const weft_lowering *lowering, int64_t units, int64_t cycles);

/* Into how many parts to cut each of these equal pieces, so that every thread has the same work. */
int64_t weft_cpu_even_parts(const weft_lowering *lowering, int64_t pieces);

/* Reserves scratch, and returns its offset in bytes. */
int64_t weft_cpu_take_floats(weft_lowering *lowering, int64_t floats);

/* A place in memory: a slot, and bytes into it. */
typedef struct weft_cpu_source {
    int slot;
    int64_t offset;
} weft_cpu_source;

/* Adds up f32 copies of a tensor that lie one after the other, and rounds the sum to `dtype`. */
weft_status weft_cpu_add_copies(weft_lowering *lowering, weft_cpu_source from, int64_t copies,
                                int64_t elements, weft_cpu_source to, weft_dtype dtype);

static inline weft_status weft_cpu_clear_floats(weft_lowering *lowering, weft_cpu_source place,
                                                int64_t floats) {
    return weft_cpu_add_copies(lowering, place, 0, floats, place, WEFT_F32);
}

/* Has a float parameter kept in its stored type. Returns the dtype that the kernel will see. */
weft_dtype weft_keep_as_stored(weft_lowering *lowering, int port);

weft_status weft_cpu_lower_map(weft_lowering *lowering, const weft_map *map);
weft_status weft_cpu_lower_moves(weft_lowering *lowering, const weft_move *moves, size_t count);
weft_status weft_cpu_lower_linear(weft_lowering *lowering);
weft_status weft_cpu_lower_grouped(weft_lowering *lowering);
weft_status weft_cpu_lower_sum(weft_lowering *lowering);
weft_status weft_cpu_lower_embedding(weft_lowering *lowering);
weft_status weft_cpu_lower_embedding_backward(weft_lowering *lowering);
weft_status weft_cpu_lower_norm(weft_lowering *lowering);
weft_status weft_cpu_lower_norm_backward(weft_lowering *lowering);
weft_status weft_cpu_lower_indexer(weft_lowering *lowering);
weft_status weft_cpu_lower_merge_choices(weft_lowering *lowering);
weft_status weft_cpu_lower_indexer_backward(weft_lowering *lowering);
weft_status weft_cpu_lower_rope(weft_lowering *lowering);
weft_status weft_cpu_lower_glu_backward(weft_lowering *lowering);
weft_status weft_cpu_lower_adamw(weft_lowering *lowering);
weft_status weft_cpu_lower_route(weft_lowering *lowering);
weft_status weft_cpu_lower_sort(weft_lowering *lowering);
weft_status weft_cpu_lower_spread(weft_lowering *lowering);
weft_status weft_cpu_lower_combine(weft_lowering *lowering);
weft_status weft_cpu_lower_bias_gradient(weft_lowering *lowering);
weft_status weft_cpu_lower_loss(weft_lowering *lowering);
weft_status weft_cpu_lower_loss_backward(weft_lowering *lowering);
weft_status weft_cpu_lower_class_statistics(weft_lowering *lowering);
weft_status weft_cpu_lower_attention(weft_lowering *lowering);
weft_status weft_cpu_lower_attention_backward(weft_lowering *lowering);
weft_status weft_cpu_lower_append(weft_lowering *lowering);
weft_status weft_cpu_lower_sparse(weft_lowering *lowering);
weft_status weft_cpu_lower_sparse_backward(weft_lowering *lowering);
weft_status weft_cpu_lower_sparse_loss(weft_lowering *lowering);
weft_status weft_cpu_lower_merge(weft_lowering *lowering);
weft_status weft_cpu_lower_parts(weft_lowering *lowering);
weft_status weft_cpu_lower_amax(weft_lowering *lowering);
weft_status weft_cpu_lower_delay(weft_lowering *lowering);
weft_status weft_cpu_lower_scales(weft_lowering *lowering);
weft_status weft_cpu_lower_quantise(weft_lowering *lowering);

#endif
