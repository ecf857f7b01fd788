/* One run of a plan, as each rank carries it out. */
#ifndef WEFT_RUNTIME_EXECUTE_H
#define WEFT_RUNTIME_EXECUTE_H

#include "runtime/plan.h"

/* The caller's tensors have been checked. Absent ones are null. */
typedef struct weft_run {
    weft_plan *plan;
    const DLTensor **inputs;    /* Per source. */
    const weft_memory **states; /* Per source: its shares, if it is a state. */
    const DLTensor **outputs;   /* Per output. */
} weft_run;

/* A weft_team_job, with a weft_run. The members are this process's ranks. */
weft_status weft_execute(void *run, int member);

#endif
