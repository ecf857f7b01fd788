/* Failing calls of the simulated driver and NCCL, and what is left on the simulated cards. */
#ifndef WEFT_TESTS_FAULTS_DEVICE_CALLS_H
#define WEFT_TESTS_FAULTS_DEVICE_CALLS_H

#include "tests/gpusim/gpusim.h"

/* It also keeps the cards' contexts open, as a host framework would. Otherwise closing a device
 * would free whatever weft had leaked there. */
void hook_simulator(void);

/* All zero without the simulator. */
gpusim_holdings device_holdings(void);

/* The simulator's complaint about a misuse of the driver or NCCL, or "". */
const char *device_complaint(void);

#endif
