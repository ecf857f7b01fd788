/* The operators that work on one token's row at a time, as kernels see them. */
#ifndef WEFT_GRAPH_OPS_ROWWISE_H
#define WEFT_GRAPH_OPS_ROWWISE_H

#include "graph/op.h"

/* `embedding`: ids i32 or i64 [...], table [V,D]. An id outside [0, V) raises a fault. */
enum { WEFT_EMBEDDING_IDS, WEFT_EMBEDDING_TABLE };

/* `embedding_backward`: the ids, and dy [...,D] in the table's place, give an f32 [V,D]. */
enum { WEFT_EMBEDDING_DY = WEFT_EMBEDDING_TABLE };

/* With the attribute `split`, a rank has some rows of the table or its gradient, and all the ids.
 * `embedding` then gives a partial sum in f32, with zeros for the other ranks' ids. */
void weft_split_table(weft_node *node);

/* The rows [first, first + count) of `total` that a rank holds. */
typedef struct weft_table_rows {
    int64_t first, count, total;
} weft_table_rows;

weft_table_rows weft_call_table_rows(const weft_call *call);

/* `rms_norm` and `layer_norm`; only the latter can have a bias. */
enum { WEFT_NORM_X, WEFT_NORM_WEIGHT, WEFT_NORM_BIAS, WEFT_NORM_DY = WEFT_NORM_BIAS };

/* `norm_backward` takes dy in the bias's place. Besides dx it can give each row's statistics, as
 * f32 [...,1], from which the weight's gradient is a `sum`. The scale is 1 over the deviation. */
enum { WEFT_NORM_DX, WEFT_NORM_SCALE, WEFT_NORM_MEAN };

typedef struct weft_norm {
    int64_t rows, width;
    weft_dtype dtype;
    bool centred, has_bias;
    double eps, weight_offset;
} weft_norm;

weft_norm weft_call_norm(const weft_call *call);

/* `rope`: x [...,H,D], positions i32 or i64, inv_freq? f32 [pairs]. */
enum { WEFT_ROPE_X, WEFT_ROPE_POSITIONS, WEFT_ROPE_INV_FREQ };

typedef struct weft_rope {
    int64_t tokens, heads, width;
    int64_t start, pairs; /* Channels [start, start + 2 pairs) turn; the rest are copied. */
    weft_dtype dtype, position_dtype;
    bool interleaved, has_inv_freq;
    bool inverse; /* Turns the other way, which gives the gradient. */
    double base, scale;
    /* Positions broadcast: token t, as an index into `dims`, reads the one at its dot product with
     * `strides`. Axes are merged, so `rank` is 1 unless they do broadcast. */
    int rank;
    int64_t dims[WEFT_MAX_RANK], strides[WEFT_MAX_RANK];
} weft_rope;

weft_rope weft_call_rope(const weft_call *call);

/* The frequency of a pair when there is no inv_freq. */
double weft_rope_frequency(const weft_rope *rope, int64_t pair);

/* `cross_entropy`. A live target outside [0, classes) raises a fault. */
enum { WEFT_LOSS_LOGITS, WEFT_LOSS_TARGETS, WEFT_LOSS_MASK, WEFT_LOSS_CLASS_WEIGHTS };

/* `cross_entropy_backward` also takes the gradient of the tokens' losses, f32 [...], or of their
 * sum, f32 []; `reduction` says which. It gives the logits' gradient, which kernels can
 * write over the logits. */
enum { WEFT_LOSS_SEED = WEFT_LOSS_CLASS_WEIGHTS + 1 };

/* Given these two statistics of whole rows, it works on logits that are split by class. */
enum { WEFT_LOSS_TOP = WEFT_LOSS_SEED + 1, WEFT_LOSS_TOTAL };

/* `class_statistics` has the inputs of `cross_entropy`. For each token it gives, in f32 and over
 * this rank's classes: the largest logit, the sum of exp(logit - top), and the target's logit or 0.
 * The weight is the same on all ranks. A token that is not live has a total of 1, and else 0. */
enum { WEFT_CLASS_TOP, WEFT_CLASS_TOTAL, WEFT_CLASS_PICKED, WEFT_CLASS_WEIGHT };

/* Both f32: the loss, and weight?, which is each token's weight, or their sum when reduced. */
enum { WEFT_LOSS_LOSS, WEFT_LOSS_WEIGHT };

typedef enum weft_reduction { WEFT_REDUCE_MEAN, WEFT_REDUCE_SUM, WEFT_REDUCE_NONE } weft_reduction;

typedef struct weft_loss {
    int64_t tokens, classes, ignore_index;
    int64_t first_class, vocabulary; /* This rank's classes start there, and are of so many. */
    weft_dtype dtype, target_dtype;
    weft_reduction reduction;
    bool has_mask, has_class_weights, wants_weight;
} weft_loss;

weft_loss weft_call_loss(const weft_call *call);

#endif
