/* Making split outputs whole in the processes that ask for them. */
#ifndef WEFT_RUNTIME_WORLD_OUTPUTS_H
#define WEFT_RUNTIME_WORLD_OUTPUTS_H

#include "runtime/execute.h"

/* A step of a call, after a run in which each process has given itself its own share. */
weft_status weft_collect_outputs(const weft_run *run);

#endif
