/* What ptxas makes of the kernels that quantise attention's operands. It needs no driver. */
#include "tests/cuda/lowered.h"

typedef struct kernel_case {
    const char *name, *graph, *target;
} kernel_case;

#define X "x: bf16[1,2,2,128];"

static const kernel_case cases[] = {
    {"amax", X "y = amax(x=x, entries=1)", "sm_90a"},
    {"codes", X "s: f32[5]; y = quantise(x=x, scales=s)", "sm_90a"},
    {"blocks of channels", X "y = quantise_blocks(x=x, dtype=bf16)", "sm_80"},
    {"blocks of tokens", X "y = quantise_blocks(x=x, dtype=bf16, along_tokens=true)", "sm_90a"},
};

static void fits_without_spills(void **state) {
    const kernel_case *row = *state;
    lowered node;
    lowered_open(&(job_shape){.text = row->graph}, &node);
    lowered_lower(&node, row->target);
    assert_fits_without_spills(node.lowering.launches.items, &node.target);
    lowered_release(&node);
}

int main(void) {
    return RUN_TABLE(cases, fits_without_spills);
}
