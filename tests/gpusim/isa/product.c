/* Both factors are widened once and spread to the accumulator's layout, in which lane 4g + q holds
 * row g and columns 2q and 2q + 1. The inner loop is then loads and multiply-adds alone. */
#include "isa/product.h"

enum { DEEPEST = 32 };

typedef f32 half_warp __attribute__((vector_size(64), may_alias));
typedef uint8_t eight_bytes __attribute__((vector_size(8), may_alias));

static int depth_of(sim_type type) {
    return 32 / (int)sim_type_bytes(type);
}

/* Puts the bits of element k of all eight rows in by_k[k]. */
static inline void order_by_k(sim_tile_row *by_k, const sim_strip *strip,
                              const sim_factor *factor) {
    if (!factor->k_major) {
        memcpy(by_k, strip, sizeof *strip);
        return;
    }
    bool bytes = sim_type_bytes(factor->type) == 1;
    for (size_t tile = 0; tile < (bytes ? 4 : 2); tile++) {
        sim_tile_row rows[8];
        for (size_t row = 0; row < 8; row++) {
            const eight_bytes *halves = (const eight_bytes *)&strip->lines[tile / 2 * 8 + row];
            rows[row] = bytes ? __builtin_convertvector(halves[tile % 2], sim_tile_row)
                              : strip->lines[tile * 8 + row];
        }
        sim_transpose(rows);
        for (size_t row = 0; row < 8; row++)
            by_k[tile * 8 + row] = rows[row];
    }
}

static void widen(f32 *restrict values, const sim_strip *strip, const sim_factor *factor) {
    union {
        sim_tile_row by_k[DEEPEST];
        u16 bits[DEEPEST * 8];
    } ordered;
    order_by_k(ordered.by_k, strip, factor);
    if (factor->type == SIM_BF16) {
        for (int i = 0; i < 16 * 8; i++)
            values[i] = sim_bf16_float(ordered.bits[i]);
    } else if (factor->type == SIM_F16) {
        for (int i = 0; i < 16 * 8; i++)
            values[i] = sim_f16_float(ordered.bits[i]);
    } else if (factor->type == SIM_E4M3) {
        for (int i = 0; i < 32 * 8; i++)
            values[i] = sim_e4m3_float(ordered.bits[i]);
    } else {
        for (int i = 0; i < 32 * 8; i++)
            values[i] = sim_e5m2_float(ordered.bits[i]);
    }
}

/* For each k: rows 0-3, 4-7, 8-11 and 12-15 of a warp's share of A. */
typedef struct spread_rows {
    half_warp at[DEEPEST][4];
} spread_rows;

/* For each k: the even and the odd columns of a strip of B. */
typedef struct spread_columns {
    half_warp at[DEEPEST][2];
} spread_columns;

#define FOUR(index) index, index, index, index
#define FOUR_TIMES(a, b, c, d) a, b, c, d, a, b, c, d, a, b, c, d, a, b, c, d

static void spread_a(spread_rows *rows, const sim_strip *strips, const sim_factor *a, int depth) {
    for (size_t strip = 0; strip < 2; strip++) {
        half_warp values[DEEPEST / 2];
        widen((f32 *)values, &strips[strip], a);
        for (int k = 0; k < depth; k += 2) {
            half_warp two = values[k / 2];
            half_warp *first = &rows->at[k][2 * strip];
            half_warp *second = &rows->at[k + 1][2 * strip];
            first[0] = __builtin_shufflevector(two, two, FOUR(0), FOUR(1), FOUR(2), FOUR(3));
            first[1] = __builtin_shufflevector(two, two, FOUR(4), FOUR(5), FOUR(6), FOUR(7));
            second[0] = __builtin_shufflevector(two, two, FOUR(8), FOUR(9), FOUR(10), FOUR(11));
            second[1] = __builtin_shufflevector(two, two, FOUR(12), FOUR(13), FOUR(14), FOUR(15));
        }
    }
}

static void spread_b(spread_columns *columns, const sim_strip *strip, const sim_factor *b,
                     int depth) {
    half_warp values[DEEPEST / 2];
    widen((f32 *)values, strip, b);
    for (int k = 0; k < depth; k += 2) {
        half_warp two = values[k / 2];
        columns->at[k][0] = __builtin_shufflevector(two, two, FOUR_TIMES(0, 2, 4, 6));
        columns->at[k][1] = __builtin_shufflevector(two, two, FOUR_TIMES(1, 3, 5, 7));
        columns->at[k + 1][0] = __builtin_shufflevector(two, two, FOUR_TIMES(8, 10, 12, 14));
        columns->at[k + 1][1] = __builtin_shufflevector(two, two, FOUR_TIMES(9, 11, 13, 15));
    }
}

static inline half_warp *slot_of(const sim_warp *warp, uint16_t slot) {
    return (half_warp *)(warp->registers + (size_t)slot * SIM_LANES);
}

/* Four registers: rows 0-7 and then 8-15, each at the even and then the odd columns. */
static inline void accumulate(const sim_warp *warp, const uint16_t *addends, const uint16_t *slots,
                              const spread_rows *rows, const spread_columns *columns, int depth) {
    half_warp sums[4][2];
    for (int i = 0; i < 4; i++) {
        for (int half = 0; half < 2; half++)
            sums[i][half] = addends ? slot_of(warp, addends[i])[half] : (half_warp){0};
    }
    for (int k = 0; k < depth; k++) {
        for (int i = 0; i < 4; i++) {
            for (int half = 0; half < 2; half++)
                sums[i][half] += rows->at[k][i / 2 * 2 + half] * columns->at[k][i % 2];
        }
    }
    for (int i = 0; i < 4; i++) {
        for (int half = 0; half < 2; half++)
            slot_of(warp, slots[i])[half] = sums[i][half];
    }
}

void sim_multiply(const sim_product *product) {
    int depth = depth_of(product->a.type) / (product->spoiled ? 2 : 1);
    spread_rows rows[SIM_GROUP_WARPS];
    for (size_t warp = 0; warp < product->warp_count; warp++)
        spread_a(&rows[warp], &product->a.strips[2 * warp], &product->a, depth);
    for (size_t strip = 0; strip < product->column_strips; strip++) {
        spread_columns columns;
        spread_b(&columns, &product->b.strips[strip], &product->b, depth);
        const uint16_t *addends = product->addends ? product->addends + 4 * strip : NULL;
        for (size_t warp = 0; warp < product->warp_count; warp++)
            accumulate(&product->warps[warp], addends, product->sums + 4 * strip, &rows[warp],
                       &columns, depth);
    }
}
