/* The indexer's gradients, a query at a time: the dots with its chosen keys again, and from their
 * gradients one product for dq and one for dk. */
#include "kernels_src/cpu/indexer.h"

enum { MAX_RUN = CPU_INDEXER_PANELS * MAX_PANEL_KEYS };

/* One query, and a run of its slots. */
typedef struct query_run {
    const cpu_indexer_backward_args *args;
    vec *panel, *query, *packed_query, *packed_keys, *ddots, *dq, *dweights;
    float *dk;
    int64_t count;
    int64_t rows[MAX_RUN]; /* Of k and dk. */
} query_run;

static inline int64_t run_vectors(void) {
    return CPU_INDEXER_PANELS * MACHINE.tile_vectors;
}

/* The vectors of a row, in whole tiles. */
static inline int64_t padded_vectors(void) {
    return ceil_div(row_vectors(), MACHINE.tile_vectors) * MACHINE.tile_vectors;
}

/* Makes a row of q or k entry `at` of the right operand of a product. */
static inline void pack_row(vec *operand, int64_t depth, int64_t at, const void *data,
                            int64_t row) {
    for (int64_t v = 0; v < padded_vectors(); v++)
        operand[packed_start(v, depth) + at * MACHINE.tile_vectors] =
            v < row_vectors() ? load(CONFIG.dtype, data, row * CONFIG.width + v * LANES,
                                     lanes_at(v * LANES, CONFIG.width))
                              : 0;
}

static inline void differentiate_heads(const query_run *run, const vec *dtotals, int64_t panel,
                                       int64_t head, int64_t rows) {
    dot_tile dots;
    find_dots(&dots, run->query, run->panel, head, rows);
    UNROLL (i, rows * MACHINE.tile_vectors) {
        int64_t r = i / MACHINE.tile_vectors, v = i % MACHINE.tile_vectors, h = head + r;
        run->dweights[h] += dtotals[v] * larger(dots.at[r][v], 0);
        run->ddots[h * run_vectors() + panel * MACHINE.tile_vectors + v] =
            pick(dots.at[r][v] > 0, dtotals[v] * weight_of(run->query, h), 0);
    }
}

static inline void find_ddots(const query_run *run, const float *dscores) {
    const cpu_indexer_inputs *in = &run->args->in;
    for (int64_t first = 0; first < run->count; first += panel_keys()) {
        for (int64_t v = 0; v < MACHINE.tile_vectors; v++) {
            const void *keys[CPU_LANES];
            for (int64_t lane = 0; lane < LANES; lane++) {
                int64_t row = run->rows[min(first + v * LANES + lane, run->count - 1)];
                keys[lane] = element(CONFIG.dtype, in->k, row * CONFIG.width);
            }
            pack_keys(run->panel, v, keys);
        }
        vec dtotals[CPU_MAX_TILE_VECTORS];
        UNROLL (v, MACHINE.tile_vectors) {
            int64_t at = first + v * LANES;
            dtotals[v] =
                in->scale * load(CPU_F32, dscores, at, max(min(run->count - at, LANES), 0));
        }
        FOR_HEAD_TILES(head, rows,
                       differentiate_heads(run, dtotals, first / panel_keys(), head, rows))
    }
}

static inline void add_to_dq(const query_run *run, int64_t head, int64_t rows) {
    const float *ddots[CPU_MAX_TILE_ROWS];
    vec ones[CPU_MAX_TILE_VECTORS];
    UNROLL (r, CPU_MAX_TILE_ROWS)
        ddots[r] = (const float *)(run->ddots + (head + r) * run_vectors());
    UNROLL (v, MACHINE.tile_vectors)
        ones[v] = 1;
    for (int64_t v = 0; v < row_vectors(); v += MACHINE.tile_vectors)
        multiply_tile(&(tile_product){.depth = run->count,
                                      .a = ddots,
                                      .a_step = 1,
                                      .b = run->packed_keys + v * run_vectors() * LANES,
                                      .sums = run->dq + head * padded_vectors() + v,
                                      .sum_stride = padded_vectors(),
                                      .carry = ones},
                      rows);
}

/* A tile's rows divide a run, so the last tile reads nothing past it. */
static inline void add_to_dk(const query_run *run, int64_t first) {
    const float *ddots[CPU_MAX_TILE_ROWS];
    UNROLL (r, CPU_MAX_TILE_ROWS)
        ddots[r] = (const float *)run->ddots + first + r;
    for (int64_t v = 0; v < row_vectors(); v += MACHINE.tile_vectors) {
        dot_tile terms;
        multiply_tile(&(tile_product){.depth = CONFIG.heads,
                                      .a = ddots,
                                      .a_step = run_vectors() * LANES,
                                      .b = run->packed_query + v * CONFIG.heads,
                                      .sums = terms.at[0],
                                      .sum_stride = CPU_MAX_TILE_VECTORS},
                      MACHINE.tile_rows);
        for (int64_t r = 0; r < min(MACHINE.tile_rows, run->count - first); r++)
            for (int64_t i = 0; i < min(MACHINE.tile_vectors, row_vectors() - v); i++) {
                int64_t at = run->rows[first + r] * CONFIG.width + (v + i) * LANES;
                int64_t lanes = lanes_at((v + i) * LANES, CONFIG.width);
                store(CPU_F32, run->dk, at, lanes,
                      load(CPU_F32, run->dk, at, lanes) + terms.at[r][i]);
            }
    }
}

static inline void write_query(const query_run *run, int64_t row) {
    const cpu_indexer_backward_args *args = run->args;
    for (int64_t h = 0; h < CONFIG.heads; h++) {
        int64_t head = row * CONFIG.heads + h;
        for (int64_t at = 0; at < CONFIG.width; at += LANES)
            store(CONFIG.dtype, args->dq, head * CONFIG.width + at, lanes_at(at, CONFIG.width),
                  run->dq[h * padded_vectors() + at / LANES]);
        if (args->dweights)
            store(CONFIG.dtype, args->dweights, head, 1, sum_lanes(run->dweights[h]));
    }
}

static inline void differentiate(query_run *run, int64_t entry, int64_t query) {
    const cpu_indexer_backward_args *args = run->args;
    const cpu_indexer_inputs *in = &args->in;
    const int64_t row = query_row(&in->tokens, entry, query), most = run_vectors() * LANES;
    const int32_t *indices = args->indices + row * args->top_k;
    span keys = keys_of_query(&in->tokens, entry, query, in->causal);
    int64_t used = 0;
    while (used < args->top_k && indices[used] >= 0 && indices[used] < keys.end - keys.begin)
        used++;
    widen_query(run->query, in, row);
    for (int64_t h = 0; h < CONFIG.heads; h++) {
        pack_row(run->packed_query, CONFIG.heads, h, in->q, row * CONFIG.heads + h);
        run->dweights[h] = 0;
        for (int64_t v = 0; v < padded_vectors(); v++)
            run->dq[h * padded_vectors() + v] = 0;
    }
    for (int64_t first = 0; first < used; first += most) {
        run->count = min(most, used - first);
        for (int64_t i = 0; i < run->count; i++) {
            run->rows[i] = key_row(&in->tokens, entry, keys.begin + indices[first + i]);
            pack_row(run->packed_keys, most, i, in->k, run->rows[i]);
        }
        find_ddots(run, args->dscores + row * args->top_k + first);
        FOR_HEAD_TILES(head, rows, add_to_dq(run, head, rows))
        for (int64_t slot = 0; run->dk && slot < run->count; slot += MACHINE.tile_rows)
            add_to_dk(run, slot);
    }
    write_query(run, row);
}

static inline void clear_keys(const cpu_tokens *tokens, int64_t entry, float *dk) {
    for (int64_t key = 0; key < tokens->keys; key++)
        for (int64_t at = 0; at < CONFIG.width; at += LANES)
            store(CPU_F32, dk, key_row(tokens, entry, key) * CONFIG.width + at,
                  lanes_at(at, CONFIG.width), 0);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_indexer_backward_args *args = arguments;
    const cpu_tokens *tokens = &args->in.tokens;
    const cpu_indexer_backward_layout at = cpu_lay_out_indexer_backward(&CONFIG);
    query_run run;
    run.args = args;
    run.panel = workspace;
    run.query = run.panel + at.query;
    run.packed_query = run.panel + at.packed_query;
    run.packed_keys = run.panel + at.packed_keys;
    run.ddots = run.panel + at.ddots;
    run.dq = run.panel + at.dq;
    run.dweights = run.panel + at.dweights;
    for (int64_t piece = task; piece < tokens->batch * args->copies; piece += tasks) {
        int64_t entry = piece / args->copies, copy = piece % args->copies;
        run.dk = args->dk ? args->dk + copy * tokens->batch * tokens->keys * CONFIG.width : 0;
        if (run.dk)
            clear_keys(tokens, entry, run.dk);
        for (int64_t query = copy; query < tokens->queries; query += args->copies)
            differentiate(&run, entry, query);
    }
}
