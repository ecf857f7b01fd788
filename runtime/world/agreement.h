/* What the processes of a context compare before they act. Each of these is a step of a call that
 * has begun, and does nothing for a context without a world. */
#ifndef WEFT_RUNTIME_WORLD_AGREEMENT_H
#define WEFT_RUNTIME_WORLD_AGREEMENT_H

#include "runtime/execute.h"
#include "runtime/world/world.h"

/* Also puts the traces on one clock. */
weft_status weft_agree_on_context(weft_context *context);

/* Of the graph as it was given, with its dims bound. */
weft_status weft_agree_on_graph(const weft_context *context, const weft_graph *bound,
                                const weft_pass_target *target);

/* Per stage, `first_rank` gets the lowest rank that has rolled it back, or -1. Unless all have
 * rolled back the same, they follow suit and ask again. */
weft_status weft_agree_on_rollbacks(const weft_context *context, const bool *rolled_back,
                                    int *first_rank, bool *same);

/* Also gives the plan its `serial`. */
weft_status weft_agree_on_plan(weft_plan *plan);

weft_status weft_agree_on_run(const weft_run *run);

/* Leaves the flag set only if it is set everywhere. */
weft_status weft_agree_on_flag(const weft_context *context, const char *topic, bool *flag);

#endif
