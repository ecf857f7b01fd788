/* `linear`, `fused_linear` and `linear_weight_gradient`, as kernels see them. */
#ifndef WEFT_GRAPH_OPS_LINEAR_H
#define WEFT_GRAPH_OPS_LINEAR_H

#include "graph/op.h"

enum { WEFT_LINEAR_X, WEFT_LINEAR_W, WEFT_LINEAR_BIAS, WEFT_LINEAR_EXTRA };
enum { WEFT_MAX_EXTRAS = 4 };

/* `linear_weight_gradient` can start from an f32 addend, which may be its result's own memory. Each
 * rank would add it, so it is only for the parts of a lowering. */
enum { WEFT_LINEAR_ADDEND = WEFT_LINEAR_BIAS };

/* The attributes of `fused_linear`. `linear` has the first, with which it gives x w. */
enum { WEFT_LINEAR_TRANSPOSED, WEFT_LINEAR_EPILOGUE, WEFT_LINEAR_PAIRING, WEFT_LINEAR_DTYPE };

/* The epilogue's operands. The first two include the bias. */
enum {
    WEFT_EPILOGUE_PRODUCT, /* The gate, when paired. */
    WEFT_EPILOGUE_UP,      /* Only when paired. */
    WEFT_EPILOGUE_EXTRA,   /* Extra k, from port WEFT_LINEAR_EXTRA + k, is this plus k. */
};

/* y[rows, columns] = epilogue(x[rows, depth] w[features, depth]^T + bias[features], extras). */
typedef struct weft_matmul {
    int64_t rows, depth, features;
    int64_t columns;  /* Half the features when paired, else all. */
    weft_dtype dtype; /* Of x and the bias, and of w unless a kernel asks for it as stored. */
    weft_dtype out_dtype;
    /* For gradients: w lies as [depth, features], and x as [depth, rows]. If x does, so does w, the
     * depth counts tokens, and the result is the bare product in f32, plus any addend. */
    bool w_transposed, x_transposed;
    bool has_bias, has_addend;
    weft_pairing pairing;
    weft_expr epilogue; /* For plain `linear`, just the product. */
    int extra_count;
    struct weft_matmul_extra {
        weft_dtype dtype;                  /* A float. */
        int64_t row_stride, column_stride; /* In elements; a column stride is 0 or 1. */
    } extras[WEFT_MAX_EXTRAS];
} weft_matmul;

weft_matmul weft_call_matmul(const weft_call *call);

/* Whether an epilogue can read `extra` with one row stride and one column stride. */
bool weft_fits_epilogue(const weft_type *extra, const weft_type *y);

#endif
