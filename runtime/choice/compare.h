/* Whether a candidate's outputs are those of the plain kernels. */
#ifndef WEFT_RUNTIME_CHOICE_COMPARE_H
#define WEFT_RUNTIME_CHOICE_COMPARE_H

#include "graph/op.h"

/* Both lists have host memory for each of the call's outputs. The error says what differs. An
 * element that is expected to be NaN, such as one that was never written, may be anything. */
weft_status weft_compare_outputs(const weft_call *call, void *const *expected, void *const *got);

#endif
