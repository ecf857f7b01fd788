/* The KV cache: what a model has read, so that it need not read it again. See docs/cache.md.
 *
 * A cache has rows, each the keys and values of one sequence, shared out among the ranks. It grows
 * as it is filled. Using a cache, even a const one, counts as using its model. So one thread does
 * so at a time, and in a world every process makes the same calls. Destroy caches before their
 * model. See also weft.h. */
#ifndef WEFT_CACHE_H
#define WEFT_CACHE_H

#include <weft/model.h>

typedef struct weft_cache weft_cache;

/* Its rows are empty, and it takes no device memory until they are filled. */
WEFT_API weft_status weft_cache_create(weft_model *model, size_t rows, weft_cache **out);
WEFT_API void weft_cache_destroy(weft_cache *cache);

WEFT_API size_t weft_cache_rows(const weft_cache *cache);

/* What a row has read, until the cache next changes. Empty if there is no such row. */
WEFT_API weft_tokens weft_cache_tokens(const weft_cache *cache, size_t row);

/* The device memory that each rank has set aside for this cache and its forks together. */
WEFT_API int64_t weft_cache_bytes(const weft_cache *cache);

typedef struct weft_read_options {
    size_t size;
    /* The most tokens, of all rows together, that the model takes at once. It bounds the memory
     * for activations. Default: 8192 on CUDA, else 2048. */
    int64_t chunk_tokens;
    weft_progress_fn progress; /* In tokens. Called only for input that takes several chunks. */
    void *user;
} weft_read_options;

/* Runs the model on `tokens[r]` after what row r holds. There is one entry for each row, and it may
 * be empty. `logits` is null, or receives f32 [rows, vocabulary] for the token after each row's
 * last; those of a row that got no token are undefined. After a failure or a cancellation, the
 * rows hold the chunks that were finished. */
WEFT_API weft_status weft_cache_read(weft_cache *cache, const weft_tokens *tokens, size_t count,
                                     const weft_read_options *options, float *logits);

/* The same, but `losses[r][i]` receives -log p(ids[i + 1]) given the row up to ids[i], for each
 * token of row r but its last. The logits exist for one chunk at a time. */
WEFT_API weft_status weft_cache_score(weft_cache *cache, const weft_tokens *tokens, size_t count,
                                      const weft_read_options *options, float *const *losses);

/* A cache whose i-th row is `rows[i]` of this one. Rows may repeat; null with a count of 0 takes
 * them all. The two share their pages, but nothing done to one shows in the other. */
WEFT_API weft_status weft_cache_fork(const weft_cache *cache, const size_t *rows, size_t count,
                                     weft_cache **out);

/* Keeps the first `length` tokens of a row. It is an error, which changes nothing, if a windowed
 * layer would need keys that it has dropped. A length of 0 always works. */
WEFT_API weft_status weft_cache_truncate(weft_cache *cache, size_t row, int64_t length);

/* Empties every row. The memory stays, for what is read next. */
WEFT_API void weft_cache_clear(weft_cache *cache);

/* The file appears whole or not at all, and loads on any device and rank count. In a world, rank 0
 * writes it and every process reads it. Loading refuses a damaged file, and one that was made with
 * another description, dtype or weights. */
WEFT_API weft_status weft_cache_save(const weft_cache *cache, const char *path);
WEFT_API weft_status weft_cache_load(weft_model *model, const char *path, weft_cache **out);

#endif
