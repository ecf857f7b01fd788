/* Checked choice: which candidate each node of a plan takes. See docs/choice.md. */
#ifndef WEFT_RUNTIME_CHOICE_CHOICE_H
#define WEFT_RUNTIME_CHOICE_CHOICE_H

#include "runtime/context.h"

/* Fills in a candidate for each node of rank 0, then of rank 1, and so on. Rulings come from the
 * context, else from the disk cache, else from trials. It also builds the kernels. */
weft_status weft_choose_candidates(weft_context *context, const weft_graph *graph,
                                   weft_candidate *out);

#endif
