/* The operators that an update is made of. tests/devices holds whole steps to PyTorch. */
#include "tests/support/op_case.h"

#define ADAMW(count, norm, attributes)                                                     \
    "s: state f32[3," #count "] = 0.5,0.01,2,0,1e-6,0.3,7 split 1; g: f32[" #count         \
    "]; at: f32[4] = 0.1,2,3,0.5;"                                                         \
    "n: f32[] = " #norm "; u = adamw(state=s, gradient=g, schedule=at, squared_norm=one);" \
    "y,w = adamw(state=u, gradient=g, schedule=at, squared_norm=n" attributes ")"
#define ONE "one: f32[] = 1;"

static const op_case cases[] = {
    {"ragged, clipped and decayed",
     ONE ADAMW(1031, 400, ", clip_norm=2, weight_decay=0.3, beta2=0.5"), .ranks = 3},
    {"narrow weights", ONE ADAMW(96, 1, ", dtype=bf16"), .ranks = 2},
    {"fewer weights than ranks", ONE ADAMW(1, 1, ""), .ranks = 3},
    {"an infinite norm", ONE ADAMW(40, inf, ", weight_decay=0.3"), .ranks = 2},
    {"a beta of one", ONE ADAMW(4, 1, ", beta1=1"), .code = WEFT_E_RANGE, .message = "\"beta1\""},
    {"assigning shares to a whole state",
     "s: state bf16[37]; x: bf16[S=37]; y = assign(state=s, x=x)", .ranks = 3},
    {"assigning another shape", "s: state f32[4]; x: f32[5]; y = assign(state=s, x=x)",
     .code = WEFT_E_SHAPE, .message = "\"x\""},
    {"sums",
     "x: bf16[2,S=19,33] grad; a = reduce_sum(x=x, squares=true);"
     "b = reduce_sum(x=x, axes=[1], keep_dims=true); c = reduce_sum(x=x, axes=[0,-1])",
     .ranks = 3},
    {"terms that stay with their ranks",
     "x: f32[S=9,6]; a = reduce_sum(x=x, axes=[0]); b = slice(x=a, start=2); c = slice(x=a, end=2);"
     "d = concat(a=b, b=c); e = add(a=a, b=d); y = reduce_sum(x=e, squares=true)",
     .ranks = 2},
    {"a sum over no such axis", "x: f32[4]; y = reduce_sum(x=x, axes=[1])", .code = WEFT_E_SHAPE,
     .message = "axis"},
    {"a stopped gradient", "x: f32[S=5,3] grad; s = stop_gradient(x=x); y = mul(a=x, b=s)",
     .ranks = 2},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
