/* One row of an operator suite: a small graph, run on the suite's device under --strict and
 * compared with its unfused, one-rank run on the reference.
 *
 * `graph` is statements separated by semicolons or new lines:
 *     x: bf16[2,S=37,64]           an input, normal with deviation 1. A named dim is a sequence dim
 *     x: f32[4,8] spread 100       with that deviation
 *     ids: i32[2,S=37] in 0..50    integers in [0, 50); a bool is true three times in four
 *     at: i32[2,3] = -1,0,1,5,6,7  these values, repeated as needed
 *     w: param f32[96,64] as bf16  a parameter; `as` gives its storage
 *     c: state f32[4,2,16,8] split 2
 *     o,lse = attention(q=x, k=x, v=x, causal=true, window=[4,0], scale=0.5, layout=bshd)
 * The left side names the operator's outputs in order; `_` skips one. Every value that no node
 * reads is an output, and so is one whose name ends in `!` where it is defined. */
#ifndef WEFT_TESTS_OP_CASE_H
#define WEFT_TESTS_OP_CASE_H

#include "tests/support/testing.h"

typedef struct op_case {
    const char *name;
    const char *graph;
    int ranks;           /* Above 1: also run on this many ranks. */
    bool fuses;          /* fuse-elementwise must leave fewer nodes to run. */
    bool large_logits;   /* Scores in the hundreds, which f32 holds less exactly. */
    weft_code code;      /* The error to expect, */
    const char *message; /* and a fragment of its text. */
} op_case;

/* Runs one row, and fails the test if it does not behave as the row says. */
void check_op_case(const op_case *row);

/* check_op_case as a cmocka test: RUN_TABLE(cases, behaves_as_specified). */
void behaves_as_specified(void **state);

#endif
