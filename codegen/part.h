/* Lowers a node as calls of other operators, on pieces of its own memory. */
#ifndef WEFT_CODEGEN_PART_H
#define WEFT_CODEGEN_PART_H

#include "codegen/compiler.h"

/* A contiguous tensor in one of the node's slots. It is absent if it has no dtype. */
typedef struct weft_operand {
    weft_type type;
    int slot;
    int64_t offset; /* In bytes, and aligned as its kernels need. */
    bool as_stored; /* It is all of an input, which may then take the form that the part wants. */
} weft_operand;

typedef struct weft_part {
    weft_node node; /* Only its operator and attributes. */
    weft_operand in[WEFT_MAX_INPUTS], out[WEFT_MAX_OUTPUTS];
    int64_t scratch_offset; /* The node's scratch memory from here on is the part's. */
} weft_part;

/* Appends the part's launches, and grows the node's scratch memory to hold the part's. The first
 * part with a launch chooses the forms. A part may raise the node's fault, but has no constant. */
weft_status weft_lower_part(weft_lowering *lowering, const weft_part *part);

#endif
