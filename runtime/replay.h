/* Decides, for all ranks alike, whether a run is launched directly or replayed as a graph. */
#ifndef WEFT_RUNTIME_REPLAY_H
#define WEFT_RUNTIME_REPLAY_H

#include "runtime/execute.h"

/* Sets the run's `captures` if it is to be replayed, and makes them first if that is due. The group
 * is open. If a capture fails and the run may go on without, `*spoiled_group` is set. */
weft_status weft_replay_prepare(weft_run *run, bool *spoiled_group);

void weft_replays_destroy(weft_plan *plan);

#endif
