/* The values that a forward call leaves for its backward call. They stay where the plan made them,
 * and are copied out only if another run of the plan comes in between. */
#ifndef WEFT_RUNTIME_SAVED_H
#define WEFT_RUNTIME_SAVED_H

#include "runtime/execute.h"

#include <weft/autograd.h>

/* Sets the plan's `is_saved`, if it has phases. */
weft_status weft_find_saved_values(weft_plan *plan);

/* These two surround every run, within the context's turn. */
weft_status weft_saved_before_run(const weft_run *run);
void weft_saved_after_run(const weft_run *run, bool succeeded);

/* Points a rank's addresses at the saved values, if those have left their homes. */
void weft_saved_locate(const weft_saved *saved, int rank, weft_address *addresses);

/* Where the rank has set the values aside, or 0 while they are at their homes. */
weft_address weft_saved_address(const weft_saved *saved, int rank);

#endif
