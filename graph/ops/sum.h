/* `sum`: a formula over float operands that broadcast, added up along some axes, in f32. */
#ifndef WEFT_GRAPH_OPS_SUM_H
#define WEFT_GRAPH_OPS_SUM_H

#include "graph/op.h"

enum { WEFT_MAX_SUMMANDS = 4 };

/* What is added up. Operands are present from the first on. With no formula, it is their product.
 */
typedef struct weft_summand {
    weft_value operands[WEFT_MAX_SUMMANDS];
    const weft_expr *formula; /* Copied. */
} weft_summand;

/* Bit i of `axes` stands for axis i of the operands' joint shape. Those axes are dropped. */
weft_value weft_graph_sum(weft_graph *graph, weft_summand summand, unsigned axes);

/* Undoes broadcasting: the result has the dims of `shape`, which broadcasts to the joint shape. */
weft_value weft_graph_sum_to(weft_graph *graph, weft_summand summand, weft_type shape);

/* A row-major walk over merged axes, with each operand's strides in elements. */
typedef struct weft_sum_walk {
    int rank;      /* At least 1. */
    int64_t count; /* The product of the dims. */
    int64_t dims[WEFT_MAX_RANK], strides[WEFT_MAX_SUMMANDS][WEFT_MAX_RANK];
} weft_sum_walk;

/* y[i] = the sum over j of formula(operand[kept(i) + reduced(j)], ...). */
typedef struct weft_sum {
    weft_expr formula;
    int operand_count; /* Operand k is port k. */
    weft_dtype dtypes[WEFT_MAX_SUMMANDS];
    weft_sum_walk kept, reduced;
    /* Whether memory runs along the reduced walk, or else along the kept one. The innermost strides
     * of that walk are 0 or 1. */
    bool along_rows;
} weft_sum;

weft_sum weft_call_sum(const weft_call *call);

/* The job that adds up an f32 [parts, count]: the second step of a sum that kernels cut up. */
weft_sum weft_sum_of_parts(int64_t parts, int64_t count);

#endif
