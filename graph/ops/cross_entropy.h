/* What `cross_entropy` shares with its fused and split forms, and their ports. */
#ifndef WEFT_GRAPH_OPS_CROSS_ENTROPY_H
#define WEFT_GRAPH_OPS_CROSS_ENTROPY_H

#include "graph/ops/rowwise.h"

enum { WEFT_LOSS_IGNORE_INDEX, WEFT_LOSS_REDUCTION };
enum {
    WEFT_LINEAR_LOSS_SCALE = WEFT_LOSS_REDUCTION + 1,
    WEFT_LINEAR_LOSS_ROUNDS,
    WEFT_LINEAR_LOSS_WANTS_DX
};

/* The parts of a lowering have no placement, so these say which classes their logits are. */
enum { WEFT_LOSS_FIRST_CLASS = WEFT_LOSS_REDUCTION + 1, WEFT_LOSS_VOCABULARY };

/* `linear_cross_entropy` is the loss of the logits scale (x w^T + bias), summed or per token. It
 * has the ports of `cross_entropy`, with x in the logits' place, and these. */
enum {
    WEFT_LINEAR_LOSS_X,
    WEFT_LINEAR_LOSS_W = WEFT_LOSS_CLASS_WEIGHTS + 1,
    WEFT_LINEAR_LOSS_BIAS
};

/* A sum can also give its gradients for a seed of 1, in f32. */
enum { WEFT_LINEAR_LOSS_DX = WEFT_LOSS_WEIGHT + 1, WEFT_LINEAR_LOSS_DW, WEFT_LINEAR_LOSS_DBIAS };

/* With w split by class, it is two nodes, between which the ranks combine their statistics.
 * `linear_class_statistics` is `class_statistics` of those logits, which it `rounds` to x's dtype
 * if a gradient follows. It can also give them. */
enum { WEFT_CLASS_LOGITS = WEFT_CLASS_WEIGHT + 1 };

/* `linear_class_gradient` takes the statistics of whole rows, and the logits unless it has to make
 * them again. Its dx is a partial sum, or empty without `wants_dx`. */
enum {
    WEFT_LINEAR_LOSS_TOP = WEFT_LINEAR_LOSS_BIAS + 1,
    WEFT_LINEAR_LOSS_TOTAL,
    WEFT_LINEAR_LOSS_LOGITS
};
enum { WEFT_CLASS_DX, WEFT_CLASS_DW, WEFT_CLASS_DBIAS };

/* Every chunk reads the weights twice and updates their gradient, which enough rows make up for.
 * Chunks are whole blocks, so each starts aligned in every tensor. */
enum { WEFT_CHUNK_FEWEST_ROWS = 512, WEFT_CHUNK_BLOCK_ROWS = 64 };

/* The most tokens whose logits a fused loss holds at once. */
static inline int64_t weft_chunk_rows(int64_t width) {
    return weft_round_up(weft_max(width, WEFT_CHUNK_FEWEST_ROWS), WEFT_CHUNK_BLOCK_ROWS);
}

/* The type of a fused loss's logits, once its inputs and theirs are checked. */
weft_status weft_infer_projection(const weft_node *node, const weft_type *in, weft_type *logits);

/* The placements of `class_statistics` and its fused form. */
void weft_place_statistics(weft_sharding *sharding);

/* For the references: stores one token's statistics. The logits are this rank's, and are not read
 * unless the target is live. */
void weft_store_statistics(const weft_loss *loss, const weft_buffers *buffers, int64_t token,
                           int64_t target, const double *logits);

/* For the references: the token's class, or -1 unless it is live; and a class's weight. */
int64_t weft_live_target(const weft_loss *loss, const weft_buffers *buffers, int64_t token);
double weft_class_weight(const weft_loss *loss, const weft_buffers *buffers, int64_t target);

weft_status weft_explain_target(const weft_call *call, int64_t index);

extern const char *const weft_reduction_names[];

#define WEFT_LOSS_INPUTS(first)                                                                    \
    {.name = (first), .feature_axes = 1}, {.name = "targets"}, {.name = "mask", .optional = true}, \
    {                                                                                              \
        .name = "class_weights", .optional = true, .feature_axes = WEFT_WHOLE, .no_gradient = true \
    }
#define WEFT_LOSS_ATTRS                                                                \
    {.name = "ignore_index", .kind = WEFT_ATTR_INT, .fallback = -100}, {               \
        .name = "reduction", .kind = WEFT_ATTR_CHOICE, .choices = weft_reduction_names \
    }
#define WEFT_LOSS_PART_ATTRS                          \
    {.name = "first_class", .kind = WEFT_ATTR_INT}, { \
        .name = "vocabulary", .kind = WEFT_ATTR_INT   \
    }
#define WEFT_CLASS_OUTPUTS \
    {.name = "top"}, {.name = "total"}, {.name = "picked"}, {.name = "weight"}

#endif
