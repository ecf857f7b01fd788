/* One thread per rank. They count from 0 within the process, and the caller is the first. */
#ifndef WEFT_RUNTIME_TEAM_H
#define WEFT_RUNTIME_TEAM_H

#include "base/status.h"

typedef struct weft_team weft_team;
typedef weft_status (*weft_team_job)(void *user, int rank);

weft_status weft_team_create(int ranks, weft_team **out);
void weft_team_destroy(weft_team *team);

/* Runs `job` on every rank at once and waits. Of several errors it returns a cause: the lowest
 * rank's that is not WEFT_E_CANCELLED, which is how the others learn of a failure. */
weft_status weft_team_run(weft_team *team, weft_team_job job, void *user);

#endif
