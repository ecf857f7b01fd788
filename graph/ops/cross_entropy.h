/* What `cross_entropy` shares with `linear_cross_entropy`, and the latter's ports. */
#ifndef WEFT_GRAPH_OPS_CROSS_ENTROPY_H
#define WEFT_GRAPH_OPS_CROSS_ENTROPY_H

#include "graph/ops/rowwise.h"

enum { WEFT_LOSS_IGNORE_INDEX, WEFT_LOSS_REDUCTION, WEFT_LINEAR_LOSS_SCALE };

/* `linear_cross_entropy` is the loss of the logits scale (x w^T + bias), summed or per token. It
 * has the ports of `cross_entropy`, with x in the logits' place, and these. */
enum {
    WEFT_LINEAR_LOSS_X,
    WEFT_LINEAR_LOSS_W = WEFT_LOSS_CLASS_WEIGHTS + 1,
    WEFT_LINEAR_LOSS_BIAS
};

/* A sum can also give its gradients for a seed of 1, in f32. */
enum { WEFT_LINEAR_LOSS_DX = WEFT_LOSS_WEIGHT + 1, WEFT_LINEAR_LOSS_DW, WEFT_LINEAR_LOSS_DBIAS };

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

#endif
