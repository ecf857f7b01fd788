/* The parts of a description. Each is read from JSON once, and builds its nodes for every graph. */
#ifndef WEFT_MODELS_PARTS_H
#define WEFT_MODELS_PARTS_H

#include "base/arena.h"
#include "models/fields.h"

#include <weft/graph.h>

typedef struct weft_model_builder weft_model_builder;

#define WEFT_LAYER_MARK "{layer}"

/* Tensor names may hold that mark. An optional part that is absent has a null `weight`. */
typedef struct weft_linear_part {
    const char *weight, *bias;
    bool transposed; /* Stored as [in, out]. */
    /* The part that holds this one sets these. */
    int64_t experts;
    bool in_f32;
    bool unquantised; /* Unless a checkpoint says otherwise. */
} weft_linear_part;

weft_status weft_linear_part_read(const json_t *parent, const char *key, weft_need need,
                                  weft_linear_part *out);

/* Applies `count` projections of `out` channels each as one, with their results side by side. They
 * all have a bias or none has, and all are stored the same way round. */
weft_value weft_linear_part_build(weft_model_builder *builder, const weft_linear_part *parts,
                                  size_t count, weft_value x, int64_t in, int64_t out);

/* The parameters of such a product, for other operators than `linear`. */
typedef struct weft_linear_values {
    weft_value weight, bias;
} weft_linear_values;

weft_linear_values weft_linear_part_values(weft_model_builder *builder,
                                           const weft_linear_part *parts, size_t count, int64_t in,
                                           int64_t out);

/* Projects x [B,S,heads,width], with `channels` in all its heads, to the stream's width. */
weft_value weft_project_heads(weft_model_builder *builder, const weft_linear_part *part,
                              weft_value x, int64_t channels);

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
    int64_t width; /* The channels that turn; 0 without rope. */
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

/* Turns x [B,S,H,D], from channel `start` on, by the graph's positions. An absent rope returns `x`.
 */
weft_value weft_rope_part_build(weft_model_builder *builder, const weft_rope_part *rope,
                                weft_value x, int64_t start);

/* What YaRN multiplies cos and sin by, with `weight` as the share of its usual correction. */
double weft_yarn_amplitude(double factor, double weight);

/* Whether attention sees only some keys, and who picks them. */
typedef enum weft_selection {
    WEFT_NO_SELECTION,
    WEFT_OWN_SELECTION,
    WEFT_SHARED_SELECTION, /* That of the latest layer with an indexer. */
} weft_selection;

/* A kind of attention or feed-forward. `read` accepts "type" and "norm", which its caller reads.
 * `build` maps the normed stream [B,S,width] to what is added to the stream. */
typedef struct weft_block_kind {
    size_t settings_size;
    weft_status (*read)(const json_t *json, void *settings);
    weft_value (*build)(weft_model_builder *builder, const void *settings, weft_value x);
    weft_selection (*selection)(const void *settings); /* Attention only. */
} weft_block_kind;

typedef struct weft_block {
    const weft_block_kind *kind;
    void *settings;
    weft_norm_part norm;
} weft_block;

extern const weft_block_kind weft_heads_attention, weft_latent_attention;
extern const weft_block_kind weft_dense_feed_forward, weft_experts_feed_forward;

#endif
