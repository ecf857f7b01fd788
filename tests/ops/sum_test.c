/* The internal operator `sum`. `reduced` and `dropped` are sets of axes, with 1 for the first. */
#include "tests/support/op_case.h"

static const op_case cases[] = {
    {"down the columns, in parts", "x: f32[2,S=601,67]; y = sum(x0=x, reduced=3, dropped=3)",
     .ranks = 3},
    {"more columns than a pass takes", "x: f32[S=70,1043]; y = sum(x0=x, reduced=1)", .ranks = 2},
    {"a product along rows",
     "a: bf16[2,S=9,3,40]; b: bf16[2,S=9,3,40]; y = sum(x0=a, x1=b, reduced=8, dropped=8)",
     .ranks = 2},
    {"everything, in parts", "x: f32[S=1001,67]; y = sum(x0=x, reduced=3, dropped=3)", .ranks = 2},
    {"kept and reduced axes in turn",
     "a: f16[3,S=5,4,16]; b: f32[S=5,1,16]; c: bf16[3,1,4,1];"
     "rows = sum(x0=a, x1=b, x2=c, reduced=10, dropped=2);"
     "columns = sum(x0=a, x1=b, x2=c, reduced=5, dropped=1)",
     .ranks = 3},
    {"no axis", "x: f32[S=5,3]; y = sum(x0=x); one: f32[]; z = sum(x0=one)", .ranks = 2},
    {"ranks with no tokens",
     "x: f32[S=2,5]; all = sum(x0=x, reduced=3); down = sum(x0=x, reduced=1);"
     "along = sum(x0=x, reduced=2, dropped=2)",
     .ranks = 4},
    {"no terms", "x: f32[3,0,5]; down = sum(x0=x, reduced=2); along = sum(x0=x, reduced=6)"},
    {"a long sum of equal terms, which f32 alone would round",
     "x: f32[300001,1] = 0.1; z: f32[100001,3] = 0.1; a = sum(x0=x, reduced=1);"
     "b = sum(x0=z, reduced=1)"},
    {"an axis that is not there", "x: f32[2,3]; y = sum(x0=x, reduced=4)", .code = WEFT_E_SHAPE,
     .message = "names axes that f32[2,3] lacks"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
