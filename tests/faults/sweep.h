/* Fails a scenario's calls in turn. */
#ifndef WEFT_TESTS_FAULTS_SWEEP_H
#define WEFT_TESTS_FAULTS_SWEEP_H

#include "tests/faults/trial.h"

/* Runs a cmocka test for each scenario, which prints its counts and a line for each flaw. Gives the
 * suite's exit status. */
int sweep(const scenario *scenarios, size_t count);

#endif
