/* One run of a plan, as each rank carries it out. */
#ifndef WEFT_RUNTIME_EXECUTE_H
#define WEFT_RUNTIME_EXECUTE_H

#include "runtime/plan.h"

typedef enum weft_phase { WEFT_WHOLE_RUN, WEFT_FORWARD_ONLY, WEFT_BACKWARD_ONLY } weft_phase;

/* The caller's tensors have been checked. Absent ones are null. */
typedef struct weft_run {
    weft_plan *plan;
    const DLTensor **inputs;    /* Per source. */
    const weft_memory **states; /* Per source: its shares, if it is a state. */
    const DLTensor **outputs;   /* Per output. */
    weft_phase phase;
    struct weft_saved *saved; /* Of a forward or backward call. */
    bool keeps_saved;
    weft_capture **captures; /* Per rank of this process, if the run is replayed. */
} weft_run;

/* Takes the context's turn, checks the tensors, and carries out a run that has none yet. */
weft_status weft_run_with(weft_run run, weft_state *state, const weft_tensor *inputs,
                          size_t input_count, const weft_tensor *outputs, size_t output_count);

/* A weft_team_job, with a weft_run. The members are this process's ranks. */
weft_status weft_execute(void *user, int member);

/* The same, but it only fills in the member's capture, which is to be discarded after a failure. */
weft_status weft_execute_capture(void *user, int member);

#endif
