/* Runs calibration cases through the Driver API alone, on the simulator or on a card. */
#ifndef GPUSIM_RUNNER_H
#define GPUSIM_RUNNER_H

#include "support/util.h"

#include <cuda.h>
#include <jansson.h>

/* Prints why the current case fails, and returns false. */
bool runner_fail(const char *format, ...) SIM_PRINTF(1);

/* The file's bytes with a terminator after them, or null. */
char *runner_read_file(const char *folder, const char *name, size_t *bytes);

typedef struct runner_tensor {
    const char *name;
    const char *dtype;
    const uint8_t *data;
    size_t bytes;
    CUdeviceptr on_device;
} runner_tensor;

typedef struct runner_tensors {
    char *file;
    json_t *header;
    SIM_LIST(runner_tensor) list;
} runner_tensors;

bool runner_read_tensors(const char *folder, const char *name, runner_tensors *tensors);
void runner_release_tensors(runner_tensors *tensors);
runner_tensor *runner_find_tensor(const runner_tensors *tensors, const char *name);

/* Compares `got`, laid out like `input`, with an F64 tensor. */
bool runner_compare(const runner_tensor *input, const uint8_t *got, const runner_tensor *expected,
                    const json_t *tolerance);

#endif
