/* One row of an operator suite: a sketch, run on the suite's device in strict mode and compared
 * with its plain run on the reference. */
#ifndef WEFT_TESTS_OP_CASE_H
#define WEFT_TESTS_OP_CASE_H

#include "tests/support/sketch.h"

typedef struct op_case {
    const char *name;
    const char *graph;
    int ranks;              /* Above 1: also run on this many ranks. */
    const char *cp_mode;    /* For those ranks. Null for "auto"; "all" for each mode in turn. */
    bool fuses;             /* fuse-elementwise must leave fewer nodes to run. */
    bool large_logits;      /* Scores in the hundreds, which f32 holds less exactly. */
    weft_code code;         /* The error to expect, */
    const char *message;    /* and a fragment of its text. */
    bool sequences_overlap; /* That error is in lengths which give two sequences the same rows. */
} op_case;

/* Runs one row, and fails the test if it does not behave as the row says. */
void check_op_case(const op_case *row);

/* check_op_case as a cmocka test: RUN_TABLE(cases, behaves_as_specified). */
void behaves_as_specified(void **state);

#endif
