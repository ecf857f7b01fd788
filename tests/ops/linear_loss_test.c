/* An output projection with its loss, which the plain run leaves unfused. Rows share widths and
 * dtypes, to keep the kernels few. */
#include "tests/support/op_case.h"

#define HEAD(dtype, tokens, weights)                                                  \
    "x: " dtype "[" tokens ",32] grad; w: param " dtype "[40,32] spread 0.3 " weights \
    "; t: i32[" tokens "] in -1..40;"
#define PROJECT "z = linear(x=x, w=w);"
#define LOSS(rest) "loss = cross_entropy(logits=z, targets=t, ignore_index=-1" rest ");"
#define BIASED(dtype) "b: param " dtype "[40] grad; p = linear(x=x, w=w, bias=b);"
#define SCALED "c = constant(value=0.7); z = cast(x=p, scale=c, dtype=f32);"

static const op_case cases[] = {
    {"three ragged chunks, and two on each rank",
     HEAD("f32", "S=1091", "grad") BIASED("f32") SCALED
     "m: bool[S=1091]; k: f32[40] = 1,2,0.5;" LOSS(", mask=m, class_weights=k"),
     2},
    {"chunks in bf16", HEAD("bf16", "3,S=183", "grad") BIASED("bf16") SCALED LOSS(""), 2},
    {"a sum in f16, with odd sizes",
     "x: f16[530,7] grad; w: f16[13,7] grad; t: i64[530] in 0..13;" PROJECT LOSS(
         ", reduction=sum")},
    {"a rank without tokens", HEAD("f32", "S=2", "grad") BIASED("f32") SCALED LOSS(""), 3},
    {"no live token",
     "x: f32[S=70,32] grad; w: param f32[40,32] grad; t: i32[S=70] = -1;" PROJECT LOSS("")},
    {"frozen weights stored narrower", HEAD("f32", "S=70", "as bf16") PROJECT LOSS("")},
    {"quantised weights", HEAD("bf16", "S=70", "as mxfp4") PROJECT LOSS("")},
    {"each token's loss and weight",
     "x: f32[S=600,32]; w: param f32[40,32] spread 0.3; t: i32[S=600] in -1..40;" PROJECT
     "loss,weight = cross_entropy(logits=z, targets=t, ignore_index=-1, reduction=none)",
     2},
    {"a target outside the classes",
     "x: f32[S=70,32] grad; w: param f32[40,32] grad; t: i32[S=70] = 1,2,40;" PROJECT LOSS(""), 2,
     .code = WEFT_E_RANGE,
     .message = "(linear_cross_entropy): input \"targets\" holds 40, outside the 40 classes"},
    {"a weight's gradient in parts, with an addend",
     "dy: f32[1100,40]; x: f32[1100,32]; a: f32[40,32] spread 30;"
     "dw = linear_weight_gradient(dy=dy, x=x, addend=a)"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
