/* Routing, sorting and the moves of rows. Rows share dtypes and widths, and so kernels. */
#include "tests/support/op_case.h"

#define ROUTE(rest) "i,w = moe_route(logits=x, " rest ")"
#define PERMUTE(experts) "y,c,r = moe_permute(x=x, indices=i, experts=" #experts ")"
#define UNPERMUTE "y = moe_unpermute(x=x, rows=r, weights=g)"

static const op_case cases[] = {
    {"each score",
     "x: f32[2,S=5,19] spread 2 grad; i,a = moe_route(logits=x, top_k=3, scale=2);"
     "j,b = moe_route(logits=x, top_k=19, score=topk_softmax);"
     "k,c = moe_route(logits=x, top_k=17, score=sigmoid); l,d = moe_route(logits=x, top_k=2, "
     "normalize=true)",
     .ranks = 3},
    {"512 experts in groups, all of them with negative merits",
     "x: bf16[S=3,512] grad; b: f32[512] = -2,-2.013,-1.97,-2.1,-2.05;" ROUTE(
         "correction_bias=b, top_k=10, score=sigmoid, groups=8, top_groups=3, normalize=true, "
         "scale=2.5"),
     .ranks = 4},
    {"groups that straddle vectors, with every member counted",
     "x: f32[5,111] grad;" ROUTE("top_k=74, groups=3, top_groups=2, group_top=99")},
    {"ties go to the lower expert and group, and -0 is 0",
     "x: f32[7,40] = -0.0,0,-1,0,-0.0,-1,0;" ROUTE(
         "top_k=5, score=topk_softmax") ";"
                                        "j,v = moe_route(logits=x, top_k=5, score=sigmoid, "
                                        "groups=10, top_groups=3)"},
    {"scores that underflow keep their order",
     "x: f32[2,5] = 0,-300,-200,-2000,-1000,-1000,-2000,5,-900,-400 grad;" ROUTE(
         "top_k=2") "; j = moe_route(logits=x, top_k=4); seed w: none"},
    {"-inf is chosen last, but before an excluded expert",
     "x: f32[3,6] = -inf,-inf,1,-inf,-inf,-inf,2,-inf,-inf,-inf,-inf grad;" ROUTE(
         "top_k=3, score=topk_softmax, groups=2, top_groups=1, group_top=1")},
    {"a NaN still gives distinct experts",
     "x: f32[4,6] = 1,nan,2,0.5,-1,3,-2; i = moe_route(logits=x, top_k=3);"
     "j = moe_route(logits=x, top_k=3, score=sigmoid, groups=3, top_groups=2)"},
    {"no tokens to route", "x: f32[S=0,4] grad;" ROUTE("top_k=2"), .ranks = 2},
    {"no expert to choose", "x: f32[3,4] grad;" ROUTE("top_k=0")},
    {"too few eligible experts", "x: f32[3,8];" ROUTE("top_k=3, groups=4, top_groups=1"),
     .code = WEFT_E_SHAPE, .message = "2 experts are eligible"},
    {"unequal groups", "x: f32[3,8];" ROUTE("top_k=1, groups=3"), .code = WEFT_E_SHAPE,
     .message = "must divide the 8 experts"},

    {"dropped slots, an expert named twice and an idle one",
     "x: f32[2,S=5,36] grad; i: i32[2,S=5,3] = 3,3,-1,0,1,-1,3;" PERMUTE(5), .ranks = 3},
    {"a sort over many chunks", "x: f32[1100,4]; i: i32[1100,3] in -1..520;" PERMUTE(520)},
    {"every slot on one expert",
     "x: f32[S=70,4]; i: i32[S=70,2] = 1;"
     "_,c,r = moe_permute(x=x, indices=i, experts=2)",
     .ranks = 2},
    {"no tokens to permute", "x: f32[S=0,4] grad; i: i32[S=0,2] = 0;" PERMUTE(3), .ranks = 2},
    {"an expert past the last", "x: f32[S=4,4]; i: i32[S=4,2] = 0,1,3;" PERMUTE(3), .ranks = 2,
     .code = WEFT_E_RANGE, .message = "\"indices\" holds 3, but there are 3 experts"},
    {"an expert below -1", "x: f32[4,4]; i: i32[4,2] = 0,-2;" PERMUTE(3), .code = WEFT_E_RANGE,
     .message = "\"indices\" holds -2"},
    {"indices for other tokens", "x: f32[4,4]; i: i32[5,2] = 0;" PERMUTE(3), .code = WEFT_E_SHAPE,
     .message = "\"indices\" is i32[5,2], but must be i32[4,2]"},

    {"rows that are read twice and never",
     "x: bf16[6,1048] grad; r: i32[S=5,2] = 4,4,-1,0,2,-1,-1; g: f32[S=5,2] grad;" UNPERMUTE,
     .ranks = 8},
    {"no rows at all", "x: f32[0,4] grad; r: i32[3,2] = -1; g: f32[3,2] grad;" UNPERMUTE},
    {"a row past the last", "x: f32[6,4] grad; r: i32[S=4,2] = 0,6; g: f32[S=4,2];" UNPERMUTE,
     .ranks = 2, .code = WEFT_E_RANGE, .message = "\"rows\" holds 6, but there are 6 rows"},
    {"a row below -1, for the gradient alone",
     "x: f32[2,4]; z: f32[6,4]; r: i32[2,2] = 0,-7; y,d = moe_spread(x=x, rows=r, partner=z)",
     .code = WEFT_E_RANGE, .message = "\"rows\" holds -7"},

    {"a bias's gradient", "dy: f32[90,1100]; c: i32[4] = 0,77,0,9;"
                          "db = grouped_bias_gradient(left=dy, counts=c)"},
    {"counts past the rows",
     "dy: f32[9,4]; c: i32[3] = 5,5,0;"
     "db = grouped_bias_gradient(left=dy, counts=c)",
     .code = WEFT_E_RANGE, .message = "at expert 1"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
