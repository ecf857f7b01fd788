/* Finding where a compiled graph departs from the graph as it was written. A check uses its
 * context as a compile and a run do. See also weft.h. */
#ifndef WEFT_CHECK_H
#define WEFT_CHECK_H

#include <weft/model.h>

/* Describes the first tensor that differs or, if none does, the one nearest to its limit. */
typedef struct weft_check_result {
    size_t size;
    int64_t compared; /* Tensors. */
    bool differs;
    /* Only when tensors share memory as planned, and not when each keeps its own. */
    bool only_as_planned;
    /* The node's label and operator, and its port or the graph's output. Long ones are cut. */
    char node[128], op[32], tensor[128];
    /* The larger of the error's norm over the expected tensor's, and half of its largest element
     * over the largest expected one. */
    double error, limit;
    int64_t index; /* Of the worst element, in row-major order. */
    double got, expected;
} weft_check_result;

/* Compiles and runs `graph` on the context, and compares its outputs and its nodes' results with
 * those of the reference device on one rank. A difference is a result, not an error.
 *
 * Inputs that `options` lack are drawn at random, valid for the operators that read them. So are
 * the parameters if there are no weights, and the seeds if there is none. */
WEFT_API weft_status weft_check(weft_context *context, const weft_graph *graph,
                                const weft_compile_options *options, weft_check_result *result);

/* The same for what weft_model_run or, with `gradients`, weft_model_differentiate computes. */
WEFT_API weft_status weft_model_check(weft_model *model, const weft_tensor *inputs,
                                      size_t input_count, bool gradients,
                                      weft_check_result *result);

#endif
