/* What the simulator counts of runs that are replayed as graphs, and of those that are not. */
#ifndef WEFT_TESTS_CUDA_REPLAYED_H
#define WEFT_TESTS_CUDA_REPLAYED_H

#include "tests/cuda/job.h"

/* Whether all that a rank has done is `runs` graph launches, each with one wait. */
bool only_replayed(gpusim_counters counted, int runs);

/* Since the last call, or since the counters were reset: 'g' if every rank has only replayed one
 * graph, 'd' if all have launched directly, and else '?'. */
char take_launch_kind(int ranks);

/* Runs a sketch so often, and gives each run's letter. All results must be right. */
const char *launch_kinds(sketch *job, const sketch_plan *plan, int runs);

#endif
