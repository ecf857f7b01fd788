/* What the simulator's own suites share. They link the stand-ins and the real NVRTC. */
#ifndef GPUSIM_HARNESS_H
#define GPUSIM_HARNESS_H

#include "gpusim.h"
#include "support/util.h"

#include <cuda.h>
#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

#define assert_cuda(call) assert_int_equal((call), CUDA_SUCCESS)

extern const gpusim_api *sim;

/* A test's setup: default settings, no fault, zeroed counters, and device 0 current. */
int fresh_device(void **state);
#define DEVICE_TEST(function) cmocka_unit_test_setup(function, fresh_device)

/* Runs `test` once for each row, as its state. A row's first member is its name. */
int run_rows(const void *rows, size_t count, size_t row_bytes, CMUnitTestFunction test);
#define RUN_ROWS(rows, test) run_rows(rows, SIM_COUNT(rows), sizeof(rows)[0], test)

CUcontext use_device(int device);

/* The PTX of a source, or of a file in kernels/. The caller frees it. */
char *compile_source(const char *source, const char *option);
char *compile_file(const char *name, const char *option);
CUmodule load_and_free(char *ptx);
CUfunction function_of(CUmodule module, const char *name);

CUstream new_stream(void);
CUevent new_event(void);
CUgraphExec end_capture(CUstream stream);

CUdeviceptr allocate(size_t bytes);
CUdeviceptr upload(const void *data, size_t bytes);

/* Launches on the default stream with up to two pointers, and waits. */
CUresult run_kernel(CUfunction function, unsigned blocks, unsigned threads, CUdeviceptr first,
                    CUdeviceptr second);

void assert_reported(const char *fragment);
void assert_words_equal(CUdeviceptr words, size_t count, uint32_t wanted);

#endif
