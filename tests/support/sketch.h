/* A graph with its data, from a few lines of text, and the results of running it.
 *
 * Statements end with a semicolon or a new line:
 *     x: bf16[2,S=37,64]           an input, normal with deviation 1. A named dim is a sequence dim
 *     x: f32[4,8] spread 100       with that deviation
 *     ids: i32[2,S=37] in 0..50    integers in [0, 50); a bool is true three times in four
 *     at: i32[2,3] = -1,0,1,5,6,7  these values, repeated as needed; floats may be nan or -inf
 *     w: param f32[96,64] as bf16  a parameter; `as` gives its storage
 *     w: param f32[96,64] as mxfp4 or fp8b16 to fp8b128: any codes, and scales that give `spread`
 *     x: f32[4,8] grad             wants a gradient, which is the output "grad.x"
 *     w: param f32[96,64] share experts, or vocabulary or at_rest
 *     c: state f32[4,2,16,8] split 2
 *     o,lse = attention(q=x, k=x, v=x, causal=true, window=[4,0], scale=0.5, layout=bshd)
 *     @layers.0.attention          the label of the nodes that follow
 * The left side names the operator's outputs in order; `_` skips one. Every result that no node
 * reads is an output, and so is a value whose name ends in `!` where it is defined.
 *
 * If anything wants a gradient, each float output gets a normal seed, unless a line says otherwise:
 *     seed o: f32[2,37,4,8] = 1,nan  this one, written like an input but with no named dim
 *     seed lse: none */
#ifndef WEFT_TESTS_SKETCH_H
#define WEFT_TESTS_SKETCH_H

#include "base/arena.h"
#include "tests/support/tensor_list.h"
#include "tests/support/testing.h"

#include <weft/runtime.h>

typedef struct sketch {
    weft_graph *graph;
    tensor_list inputs, parameters;
    weft_scaled_matrix scaled[SKETCH_TENSORS]; /* All but the codes of quantised parameters. */
    weft_dtype coarsest;                       /* Of the floats in the graph. */
    bool gradients;                            /* The seeds are then among the inputs. */
    bool recompute;                            /* For the test to set. */
    weft_arena arena;
} sketch;

void sketch_parse(const char *text, sketch *out);
void sketch_release(sketch *s);

/* A sketch compiled in a context of its own. */
typedef struct sketch_plan {
    weft_context *context;
    weft_weights *weights;
    weft_plan *plan;
} sketch_plan;

/* Release the plan whether or not this succeeds. */
weft_status sketch_compile(const sketch *s, weft_context_options options, sketch_plan *out);
/* The same in a context that the plan already has. */
weft_status sketch_compile_in_context(const sketch *s, sketch_plan *out);
void sketch_plan_release(sketch_plan *p);

/* The outputs start as NaN, and live as long as the sketch. */
weft_status sketch_execute(sketch *s, const sketch_plan *p, tensor_list *outputs);

/* Compiles, runs and releases. */
weft_status sketch_run(sketch *s, weft_context_options options, tensor_list *outputs);

/* The graph as it was written: on one rank of the reference, with no pass. */
weft_status sketch_run_plainly(sketch *s, tensor_list *outputs);

/* Fails unless floats agree within the limits of the sketch's coarsest dtype, and the rest exactly.
 */
void assert_outputs_match(const sketch *s, const tensor_list *got, const tensor_list *expected,
                          bool large_logits);

/* Compiles and runs, and fails unless the outputs match those of the plain run. The plan is left
 * for the test to question and release. */
void sketch_check(sketch *s, weft_context_options options, sketch_plan *out);

weft_plan_usage sketch_usage(const sketch_plan *p, int rank);
/* The same of a plan that is compiled only for this. */
weft_plan_usage sketch_measure(const sketch *s, weft_context_options options, int rank);

#endif
