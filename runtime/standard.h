/* A graph's results on the reference device, and how far other results may lie from them. */
#ifndef WEFT_RUNTIME_STANDARD_H
#define WEFT_RUNTIME_STANDARD_H

#include "runtime/trial.h"

enum { WEFT_SHAKES = 4 };

typedef struct weft_precision {
    double limit;
    double shake; /* A relative change that moves most numbers, by a rounding or a few. */
} weft_precision;

typedef struct weft_standard {
    const weft_trial *trial;
    weft_graph *graph;
    weft_precision precision;
    weft_tensor_list expected;
    /* With the inputs about one rounding off, each in its own way. Empty until it is needed. */
    weft_tensor_list shaken[WEFT_SHAKES];
} weft_standard;

/* Runs a copy of an unsharded graph. Release the standard after a failure too. */
weft_status weft_standard_create(const weft_trial *trial, const weft_graph *graph,
                                 weft_standard *out);
void weft_standard_release(weft_standard *standard);

/* As in weft_check_result. */
typedef struct weft_verdict {
    double error, limit;
    int64_t index;
    double got, expected;
} weft_verdict;

/* All but the limit, for two tensors of one shape. */
weft_verdict weft_measure_error(const DLTensor *expected, const DLTensor *got);

/* Compares a tensor with the expected one of its name, whose shape it has. */
weft_status weft_standard_judge(weft_standard *standard, const weft_tensor *got, weft_verdict *out);

#endif
