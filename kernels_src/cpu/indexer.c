/* A block of queries walks over its keys a panel at a time, and each keeps only its best. */
#include "kernels_src/cpu/indexer.h"
#include "kernels_src/cpu/top_k.h"

typedef struct query_block {
    int64_t entry, count;
    span keys[CPU_INDEXER_QUERIES];
    top_list lists[CPU_INDEXER_QUERIES];
    vec *panel, *queries;
    int32_t usable[MAX_PANEL_KEYS]; /* All bits, or none, for each key of the panel. */
} query_block;

static inline bool overlaps(span a, span b) {
    return max(a.begin, b.begin) < min(a.end, b.end);
}

/* Vector `v` of the panel of these keys. */
static inline void load_keys(const cpu_indexer_args *args, query_block *block, span keys,
                             int64_t v) {
    const cpu_tokens *tokens = &args->in.tokens;
    const void *rows[CPU_LANES];
    for (int64_t lane = 0; lane < LANES; lane++) {
        int64_t key = keys.begin + v * LANES + lane;
        int64_t row = key_row(tokens, block->entry, min(key, keys.end - 1));
        bool usable = row >= 0 && key < keys.end &&
                      (!args->key_mask || args->key_mask[block->entry * tokens->keys + key]);
        block->usable[v * LANES + lane] = -(int32_t)usable;
        /* Any readable row will do for a key without a page, and the cache may have none. */
        rows[lane] =
            row >= 0 ? element(CONFIG.dtype, args->in.k, row * CONFIG.width) : block->panel;
    }
    pack_keys(block->panel, v, rows);
}

static inline void add_heads(vec *totals, const vec *query, const vec *panel, int64_t head,
                             int64_t rows) {
    dot_tile dots;
    find_dots(&dots, query, panel, head, rows);
    UNROLL (i, rows * MACHINE.tile_vectors) {
        int64_t r = i / MACHINE.tile_vectors, v = i % MACHINE.tile_vectors;
        totals[v] += weight_of(query, head + r) * larger(dots.at[r][v], 0);
    }
}

static inline void score_panel(const cpu_indexer_args *args, query_block *block, int64_t i,
                               int64_t first) {
    const vec *query = block->queries + i * cpu_indexer_query(&CONFIG);
    vec totals[CPU_MAX_TILE_VECTORS];
    UNROLL (v, MACHINE.tile_vectors)
        totals[v] = 0;
    FOR_HEAD_TILES(head, rows, add_heads(totals, query, block->panel, head, rows))
    span seen = block->keys[i];
    for (int64_t v = 0; v < MACHINE.tile_vectors; v++) {
        ivec indices = (ivec){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} +
                       (int32_t)(first + v * LANES - seen.begin);
        ivec usable = (ivec)load(CPU_F32, block->usable, v * LANES, LANES);
        usable &= (indices >= 0) & (indices < (int32_t)(seen.end - seen.begin));
        offer(&block->lists[i], &args->choice, rank_of(totals[v] * args->in.scale, usable),
              indices);
    }
}

static inline void choose(const cpu_indexer_args *args, int64_t entry, span queries, int64_t part,
                          vec *workspace) {
    const cpu_tokens *tokens = &args->in.tokens;
    query_block block;
    block.entry = entry;
    block.count = queries.end - queries.begin;
    block.panel = workspace;
    block.queries = workspace + cpu_indexer_panel(&CONFIG);
    vec *lists = block.queries + block.count * cpu_indexer_query(&CONFIG);
    span all = {INT32_MAX, 0};
    for (int64_t i = 0; i < block.count; i++) {
        span keys = keys_of_query(tokens, entry, queries.begin + i, args->in.causal);
        block.keys[i] = keys;
        block.lists[i] = empty_list(&args->choice, lists + i * cpu_indexer_list(&args->choice));
        if (keys.begin == keys.end)
            continue;
        all = (span){min(all.begin, keys.begin), max(all.end, keys.end)};
        widen_query(block.queries + i * cpu_indexer_query(&CONFIG), &args->in,
                    query_row(tokens, entry, queries.begin + i));
    }
    span panels = share_of(ceil_div(max(all.end - all.begin, 0), panel_keys()), part, args->parts);
    for (int64_t panel = panels.begin; panel < panels.end; panel++) {
        int64_t first = all.begin + panel * panel_keys();
        span keys = {first, min(first + panel_keys(), all.end)};
        bool loaded = false;
        for (int64_t i = 0; i < block.count; i++) {
            if (!overlaps(block.keys[i], keys))
                continue;
            for (int64_t v = 0; !loaded && v < MACHINE.tile_vectors; v++)
                load_keys(args, &block, keys, v);
            loaded = true;
            score_panel(args, &block, i, first);
        }
    }
    for (int64_t i = 0; i < block.count; i++)
        write_winners(&block.lists[i], &args->choice,
                      query_row(tokens, entry, queries.begin + i) * args->parts + part);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    const cpu_indexer_args *args = arguments;
    const cpu_tokens *tokens = &args->in.tokens;
    if (task == 0)
        check_tokens(tokens);
    int64_t blocks = ceil_div(tokens->queries, args->block_queries);
    /* The last queries see the most keys, so they start first. */
    for (int64_t piece = blocks * tokens->batch * args->parts - 1 - task; piece >= 0;
         piece -= tasks) {
        int64_t block = piece / args->parts, first = block / tokens->batch * args->block_queries;
        choose(args, block % tokens->batch,
               (span){first, min(first + args->block_queries, tokens->queries)},
               piece % args->parts, workspace);
    }
}
