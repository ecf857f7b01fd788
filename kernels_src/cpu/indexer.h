/* The dots of a query's heads with a panel of keys, which lie in the lanes. Each dot is one chain
 * of additions, so it is the same in any lane, task or rank, forward and backward. */
#ifndef WEFT_KERNELS_CPU_INDEXER_H
#define WEFT_KERNELS_CPU_INDEXER_H

#include "kernels_src/cpu/indexer_args.h"
#include "kernels_src/cpu/tile.h"
#include "kernels_src/cpu/tokens.h"

extern const cpu_indexer_config CONFIG;

enum { MAX_PANEL_KEYS = CPU_MAX_TILE_VECTORS * CPU_LANES };

/* Runs a statement for each tile of the heads, with `rows` as a constant. */
#define FOR_HEAD_TILES(head, rows, statement)                                    \
    for (int64_t head = 0; (head) < CONFIG.heads; (head) += MACHINE.tile_rows) { \
        if ((head) + MACHINE.tile_rows <= CONFIG.heads) {                        \
            const int64_t rows = MACHINE.tile_rows;                              \
            statement;                                                           \
        } else {                                                                 \
            const int64_t rows = CONFIG.heads % MACHINE.tile_rows;               \
            statement;                                                           \
        }                                                                        \
    }

static inline int64_t panel_keys(void) {
    return MACHINE.tile_vectors * LANES;
}

static inline int64_t row_vectors(void) {
    return cpu_vectors(CONFIG.width);
}

static inline void widen_query(vec *query, const cpu_indexer_inputs *in, int64_t row) {
    for (int64_t head = 0; head < CONFIG.heads; head++)
        load_row(query + head * row_vectors(), CONFIG.dtype, in->q,
                 (row * CONFIG.heads + head) * CONFIG.width, CONFIG.width);
    load_row(query + CONFIG.heads * row_vectors(), CONFIG.dtype, in->weights, row * CONFIG.heads,
             CONFIG.heads);
}

static inline float weight_of(const vec *query, int64_t head) {
    return ((const float *)(query + CONFIG.heads * row_vectors()))[head];
}

/* Makes 16 keys vector `v` of the panel. */
static inline void pack_keys(vec *panel, int64_t v, const void *const *keys) {
    for (int64_t at = 0; at < CONFIG.width; at += LANES)
        pack_block(panel + at * MACHINE.tile_vectors + v, CONFIG.dtype, keys, at, CONFIG.width, 1);
}

typedef struct dot_tile {
    vec at[CPU_MAX_TILE_ROWS][CPU_MAX_TILE_VECTORS];
} dot_tile;

static inline void find_dots(dot_tile *dots, const vec *query, const vec *panel, int64_t head,
                             int64_t rows) {
    const float *heads[CPU_MAX_TILE_ROWS];
    UNROLL (r, CPU_MAX_TILE_ROWS)
        heads[r] = (const float *)(query + (head + r) * row_vectors());
    multiply_tile(&(tile_product){.depth = CONFIG.width,
                                  .a = heads,
                                  .a_step = 1,
                                  .b = panel,
                                  .sums = dots->at[0],
                                  .sum_stride = CPU_MAX_TILE_VECTORS},
                  rows);
}

#endif
