/* One node of a sketch, lowered for a card with no plan around it. */
#ifndef WEFT_TESTS_CUDA_LOWERED_H
#define WEFT_TESTS_CUDA_LOWERED_H

#include "codegen/compiler.h"
#include "tests/cuda/job.h"

typedef struct lowered {
    sketch job;
    weft_node node;
    weft_call call;
    weft_expr formula;
    weft_target target;
    weft_arena arena;
    weft_lowering lowering;
} lowered;

/* Takes the sketch's last node. Its call may then be changed, as to sizes that no host could hold.
 */
void lowered_open(const job_shape *shape, lowered *out);
/* Turns each dim d of the call into sizes[d]. */
void lowered_enlarge(lowered *node, const int64_t *sizes);
void lowered_lower(lowered *node, const char *target);
void lowered_release(lowered *node);

/* Makes `formula` SiLU's gate times the up channel, and returns that term. */
int add_silu_gate(weft_expr *formula);

/* Fails unless ptxas fits the kernel on the card, with no spill and no warning. */
void assert_fits_without_spills(const weft_launch *launch, const weft_target *target);

#endif
