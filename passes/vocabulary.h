/* Vocabulary parallelism: what context-parallel does before it places any value. */
#ifndef WEFT_PASSES_VOCABULARY_H
#define WEFT_PASSES_VOCABULARY_H

#include "passes/pass.h"

/* Puts the readers of a shared vocabulary into forms whose rules leave it split, and tidies. With
 * the target's `vocab_parallel`, it first finds the weights and logits that nobody has marked. */
weft_status weft_split_vocabulary(weft_graph *graph, const weft_pass_target *target);

/* What the ranks know of a loss's rows once they have combined their statistics. */
typedef struct weft_row_statistics {
    weft_node loss; /* The node that they were made for. */
    weft_value top, total, picked, weight;
} weft_row_statistics;

typedef WEFT_ARRAY(weft_row_statistics) weft_known_statistics;

/* Replaces a `cross_entropy`, its gradient or a `linear_cross_entropy`, whose classes are split.
 * `known` lets a gradient use its loss's statistics. Errors are noted in the graph. */
void weft_split_loss(weft_graph *graph, weft_node node, weft_known_statistics *known);

#endif
