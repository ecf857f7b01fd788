/* A context-parallel mode, applied to one attention node: where its queries lie, and which keys
 * they meet in each step. */
#ifndef WEFT_PASSES_ATTENTION_SCHEME_H
#define WEFT_PASSES_ATTENTION_SCHEME_H

#include "passes/pass.h"
#include "passes/placer.h"

typedef struct weft_scheme {
    const char *name;
    weft_region queries; /* Without lanes, the queries are not shared out and there is no scheme. */
    weft_region keys;    /* Without lanes, every rank gets all. Step t shifts them by t. */
    int steps;
    bool passes_along; /* A step's keys come from the step before, and not from their owners. */
    const char *note;  /* Why it was chosen. */
} weft_scheme;

/* For `attention` and `attention_backward`, which get the same scheme from the same inputs. */
weft_scheme weft_choose_scheme(weft_graph *graph, const weft_node *node,
                               const weft_pass_target *target);

/* Replaces the node's results by those of the scheme's nodes, lying where its inputs do. */
void weft_apply_scheme(weft_placer *placer, const weft_node *node, const weft_scheme *scheme,
                       int ranks);

#endif
