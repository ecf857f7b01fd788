/* Forward and backward as separate calls, for a framework that has its own autograd.
 *
 * The plan is compiled with `gradients`. A forward call and its backward call give the same bits as
 * one weft_plan_run, and take tensors as that does. Among processes, all make the same calls. Like
 * runs, these calls take turns at their context. See also weft.h. */
#ifndef WEFT_AUTOGRAD_H
#define WEFT_AUTOGRAD_H

#include <weft/runtime.h>

/* What one forward call keeps for its backward call. Destroy it before its plan. */
typedef struct weft_saved weft_saved;

/* Takes the inputs but no seeds, and gives the outputs but no gradients. `*out` refers to none of
 * these tensors afterwards. Any number of forward calls may await their backward calls. */
WEFT_API weft_status weft_plan_forward(weft_plan *plan, const weft_tensor *inputs,
                                       size_t input_count, const weft_tensor *outputs,
                                       size_t output_count, weft_saved **out);

/* The saved values outlast this backward call, so that there can be another. */
#define WEFT_KEEP_SAVED 1U

/* Takes the seeds "grad.Y" and gives the gradients "grad.X". Without WEFT_KEEP_SAVED it uses the
 * saved values up, unless its arguments are refused; the handle must still be destroyed. */
WEFT_API weft_status weft_plan_backward(weft_plan *plan, weft_saved *saved,
                                        const weft_tensor *seeds, size_t seed_count,
                                        const weft_tensor *gradients, size_t gradient_count,
                                        unsigned flags);

WEFT_API void weft_saved_destroy(weft_saved *saved);

#endif
