/* Soft caps at the ends of f32. The small ones make scale / cap infinite, on products of 0. */
#include "tests/support/op_case.h"

#define ATTEND(options)                                            \
    "q: f32[1,23,4,16] = 0; k: f32[1,23,2,16]; v: f32[1,23,2,16];" \
    "o,lse = attention(q=q, k=k, v=v, " options ")"

static const op_case cases[] = {
    {"a tiny cap", ATTEND("softcap=1e-42")},
    {"a small cap and a large scale", ATTEND("softcap=1e-30, scale=1e10")},
    {"the same with a negative scale", ATTEND("softcap=1e-30, scale=-1e10")},
    {"a huge cap", "q: f32[1,23,4,16]; k: f32[1,23,2,16]; v: f32[1,23,2,16];"
                   "o,lse = attention(q=q, k=k, v=v, softcap=3e38)"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
