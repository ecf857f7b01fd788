/* Runs a specimen's candidates on the first local card, outside any plan and any trace. */
#ifndef WEFT_RUNTIME_CHOICE_RIG_H
#define WEFT_RUNTIME_CHOICE_RIG_H

#include "runtime/choice/specimen.h"
#include "runtime/context.h"

/* It must not move. A zeroed one is closed. */
typedef struct weft_rig {
    weft_context *context;
    weft_specimen specimen;
    weft_call call;
    unsigned candidates;
    weft_target targets[WEFT_CANDIDATES];
    weft_lowering lowerings[WEFT_CANDIDATES];
    size_t *kernel_ids[WEFT_CANDIDATES]; /* Per launch. */
    weft_address slots[WEFT_SLOT_COUNT];
    int64_t slot_bytes[WEFT_SLOT_COUNT];
    int64_t quickest_ns; /* The least that the host has waited for a run. */
    weft_arena arena;
} weft_rig;

/* Lowers a set of candidates and queues their kernels. Close the rig after a failure too. */
weft_status weft_rig_open(weft_context *context, const weft_contest *contest,
                          const weft_specimen *specimen, unsigned candidates, weft_rig *rig);
void weft_rig_close(weft_rig *rig);

/* Once the kernels are built: why one of a candidate's did not compile or load. */
weft_status weft_rig_kernel_failure(const weft_rig *rig, weft_candidate candidate);

/* Allocates the tensors, within the context's limit, and makes up the inputs. */
weft_status weft_rig_load(weft_rig *rig);

/* Runs once, on outputs full of NaN. `out` gets copies of them, which live as long as the rig. A
 * raised fault is an error. */
weft_status weft_rig_run(weft_rig *rig, weft_candidate candidate, void **out);

/* The card's time for one run, straight after another. */
weft_status weft_rig_time(weft_rig *rig, weft_candidate candidate, int64_t *ns);

/* After a failed run: an error if the card now refuses all work. */
weft_status weft_rig_recover(const weft_rig *rig);

#endif
