/* The GPU simulator, for suites that run on every device. */
#ifndef WEFT_TESTS_SIMULATOR_H
#define WEFT_TESTS_SIMULATOR_H

#include "tests/gpusim/gpusim.h"
#include "tests/support/testing.h"

#include <string.h>

/* Null unless the suite's device is a simulated card. */
static inline const gpusim_api *test_simulator(void) {
    return strcmp(test_device(), "cuda") == 0 ? gpusim_open() : NULL;
}

#endif
