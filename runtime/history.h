/* The allocation history of a run. A plan allocates nothing as it runs, so this is when each of its
 * tensors is in use. */
#ifndef WEFT_RUNTIME_HISTORY_H
#define WEFT_RUNTIME_HISTORY_H

#include "runtime/plan.h"

/* For a rank that went through the nodes from `begin` to `end`. Node i had its turn from `clock[i]`
 * to `clock[i + 1]`. */
weft_status weft_record_history(const weft_plan *plan, int rank, size_t begin, size_t end,
                                const int64_t *clock);

#endif
