/* Products of quantised weights, at the edges of their tiles and blocks. */
#include "tests/cuda/job.h"
#include "tests/support/op_case.h"

#define LINEAR(type, rows, depth, features, storage)                               \
    "x: " #type "[" #rows "," #depth "]; w: param " #type "[" #features "," #depth \
    "] as " #storage "; y = linear(x=x, w=w);"

#define TRANSPOSED(type, rows, depth, features, storage)                           \
    "x: " #type "[" #rows "," #depth "]; w: param " #type "[" #depth "," #features \
    "] as " #storage "; y = linear(x=x, w=w, transposed=true);"

static const op_case cases[] = {
    {"MXFP4 GEMV", LINEAR(bf16, 9, 2080, 17, mxfp4)},
    {"FP8 GEMV that ends in half a run", LINEAR(f16, 3, 1064, 17, fp8b128)},
    {"MXFP4 GEMM", LINEAR(bf16, 65, 224, 65, mxfp4)},
    {"FP8 GEMM with a short block, gated", LINEAR(bf16, 17, 200, 70, fp8b128) "z = glu(x=y)",
     .fuses = true},
    {"MXFP4 transposed", TRANSPOSED(f16, 3, 200, 96, mxfp4)},
    {"FP8 transposed", TRANSPOSED(bf16, 17, 72, 136, fp8b32)},
    {"MXFP4 GEMV in f32", LINEAR(f32, 5, 1056, 17, mxfp4)},
    {"FP8 GEMV of odd depth", LINEAR(f32, 5, 131, 17, fp8b128)},
    {"FP8 GEMM in f32", LINEAR(f32, 17, 140, 65, fp8b128)},
    {"MXFP4 transposed in f32", TRANSPOSED(f32, 3, 35, 96, mxfp4)},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
