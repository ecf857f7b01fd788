/* The parts of a description. Each is read from JSON once, and builds its nodes for every graph. */
#ifndef WEFT_MODELS_PARTS_H
#define WEFT_MODELS_PARTS_H

#include "base/arena.h"
#include "models/fields.h"

#include <weft/graph.h>

typedef struct weft_model_builder weft_model_builder;

/* Tensor names may hold "{layer}". An optional part that is absent has a null `weight`. */
typedef struct weft_linear_part {
    const char *weight, *bias;
    bool transposed; /* Stored as [in, out]. */
} weft_linear_part;

weft_status weft_linear_part_read(const json_t *parent, const char *key, weft_need need,
                                  weft_linear_part *out);

/* Applies `count` projections of `out` channels each as one, with their results side by side. They
 * all have a bias or none has, and all are stored the same way round. */
weft_value weft_linear_part_build(weft_model_builder *builder, const weft_linear_part *parts,
                                  size_t count, weft_value x, int64_t in, int64_t out);

typedef struct weft_norm_part {
    const char *weight, *bias;
    bool centred; /* LayerNorm, not RMSNorm. */
    double eps;
} weft_norm_part;

weft_status weft_norm_part_read(const json_t *parent, const char *key, weft_need need,
                                weft_norm_part *out);

/* An absent norm returns `x`. */
weft_value weft_norm_part_build(weft_model_builder *builder, const weft_norm_part *norm,
                                weft_value x, int64_t width);

typedef enum weft_rope_scaling {
    WEFT_ROPE_PLAIN,
    WEFT_ROPE_LINEAR,
    WEFT_ROPE_LLAMA3,
    WEFT_ROPE_YARN,
} weft_rope_scaling;

typedef struct weft_rope_part {
    int64_t width; /* The leading channels that turn; 0 without rope. */
    bool interleaved;
    double base, amplitude;
    weft_rope_scaling scaling;
    double factor, original_context;
    double low_freq_factor, high_freq_factor; /* llama3 */
    double beta_fast, beta_slow;              /* yarn */
    bool truncate;
} weft_rope_part;

/* Reads the optional member "rope". */
weft_status weft_rope_part_read(const json_t *parent, int64_t head_width, weft_rope_part *out);

/* Turns x [B,S,H,D] by the graph's positions. An absent rope returns `x`. */
weft_value weft_rope_part_build(weft_model_builder *builder, const weft_rope_part *rope,
                                weft_value x);

/* What YaRN multiplies cos and sin by, with `weight` as the share of its usual correction. */
double weft_yarn_amplitude(double factor, double weight);

/* A kind of attention or feed-forward. `read` accepts "type" and "norm", which its caller reads.
 * `build` maps the normed stream [B,S,width] to what is added to the stream. */
typedef struct weft_block_kind {
    size_t settings_size;
    weft_status (*read)(const json_t *json, void *settings);
    weft_value (*build)(weft_model_builder *builder, const void *settings, weft_value x);
} weft_block_kind;

typedef struct weft_block {
    const weft_block_kind *kind;
    void *settings;
    weft_norm_part norm;
} weft_block;

extern const weft_block_kind weft_heads_attention, weft_dense_feed_forward;

#endif
