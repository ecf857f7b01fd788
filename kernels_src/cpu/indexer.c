/* A block of queries walks over its keys a panel at a time, and each keeps only its best. */
#include "kernels_src/cpu/indexer.h"
#include "kernels_src/cpu/top_k.h"

typedef struct query_block {
    int64_t entry, count;
    span keys[CPU_INDEXER_QUERIES];
    top_list lists[CPU_INDEXER_QUERIES];
    vec *panel, *queries;
    int32_t usable[MAX_PANEL_KEYS]; /* All bits, or none, for each key of the panel. */
    int32_t positions[MAX_PANEL_KEYS];
} query_block;

static inline bool overlaps(span a, span b) {
    return max(a.begin, b.begin) < min(a.end, b.end);
}

static inline void locate_plain(const cpu_indexer_args *args, query_block *block, span keys,
                                const void **rows) {
    const cpu_tokens *tokens = &args->in.tokens;
    for (int64_t key = keys.begin; key < keys.end; key++) {
        bool usable = !args->key_mask || args->key_mask[block->entry * tokens->keys + key];
        block->usable[key - keys.begin] = -(int32_t)usable;
        block->positions[key - keys.begin] = (int32_t)key;
        rows[key - keys.begin] =
            element(CONFIG.dtype, args->in.k, key_row(tokens, block->entry, key) * CONFIG.width);
    }
}

/* Goes by runs, since finding a page takes divisions. */
static inline void locate_cached(const cpu_indexer_args *args, query_block *block, span keys,
                                 const void **rows) {
    const cpu_paging *paging = &args->in.tokens.paging;
    for (int64_t at = 0, count = keys.end - keys.begin; at < count;) {
        int64_t position = position_of_held(paging, keys.begin + at);
        cache_run run = find_run(paging, block->entry, position, 0, 1);
        int64_t length = min(run.count, count - at);
        for (int64_t i = 0; run.row >= 0 && i < length; i++) {
            block->usable[at + i] = -1;
            block->positions[at + i] = (int32_t)(position + i);
            rows[at + i] = element(CONFIG.dtype, args->in.k, (run.row + i) * CONFIG.width);
        }
        at += length;
    }
}

static inline void load_panel(const cpu_indexer_args *args, query_block *block, span keys) {
    const void *rows[MAX_PANEL_KEYS];
    /* Any readable row will do for a lane without a key, and the cache may have none. */
    for (int64_t at = 0; at < MAX_PANEL_KEYS; at++)
        rows[at] = block->panel;
    for (int64_t at = 0; at < panel_keys(); at++)
        block->usable[at] = block->positions[at] = 0;
    if (args->in.tokens.paged)
        locate_cached(args, block, keys, rows);
    else
        locate_plain(args, block, keys, rows);
    for (int64_t v = 0; v < MACHINE.tile_vectors; v++)
        pack_keys(block->panel, v, rows + v * LANES);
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
        ivec numbers = (ivec){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} +
                       (int32_t)(first + v * LANES - seen.begin);
        ivec usable = (ivec)load(CPU_F32, block->usable, v * LANES, LANES);
        usable &= (numbers >= 0) & (numbers < (int32_t)(seen.end - seen.begin));
        ivec indices =
            (ivec)load(CPU_F32, block->positions, v * LANES, LANES) - (int32_t)seen.begin;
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
            if (!loaded)
                load_panel(args, &block, keys);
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
