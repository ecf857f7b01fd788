/* Fails a scenario's calls in turn. */
#ifndef WEFT_TESTS_FAULTS_SWEEP_H
#define WEFT_TESTS_FAULTS_SWEEP_H

#include "base/array.h"
#include "tests/faults/trial.h"

typedef WEFT_ARRAY(call) call_list;

/* The calls of the last rehearsal that are to fail. Free the items. */
call_list choose_targets(const scenario *subject);

/* Runs a cmocka test for each scenario, which prints its counts and a line for each flaw. Gives the
 * suite's exit status. */
int sweep(const scenario *scenarios, size_t count);

#endif
