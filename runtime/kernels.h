/* A context's kernels: each is compiled or fetched once, and loaded on every rank. */
#ifndef WEFT_RUNTIME_KERNELS_H
#define WEFT_RUNTIME_KERNELS_H

#include "codegen/cache.h"
#include "runtime/context.h"

typedef struct weft_kernels weft_kernels;

weft_status weft_kernels_create(weft_context *context, weft_kernels **out);
void weft_kernels_destroy(weft_kernels *kernels);

/* Numbers the kernel of a recipe, and queues it unless it is ready. */
weft_status weft_kernels_request(weft_kernels *kernels, const weft_recipe *recipe, size_t *id);

/* Builds the queued kernels in parallel. One that fails is reported by weft_kernels_get. After a
 * cancellation, those that were not built must be requested again. */
weft_status weft_kernels_build(weft_kernels *kernels);

/* The kernel on a rank (null without devices), or why it did not compile or load. */
weft_status weft_kernels_get(const weft_kernels *kernels, size_t id, int rank, weft_kernel **out);

/* Builds those of a lowering's kernels that have never been built. `*failure` gets why one of them
 * did not compile or load. */
weft_status weft_kernels_failure(weft_kernels *kernels, const weft_lowering *lowering,
                                 weft_status *failure);

/* Equal for equal kernels of one context. */
weft_digest weft_recipe_digest(const weft_recipe *recipe);

/* Of all else that decides their code. */
weft_status weft_kernels_fingerprint(weft_kernels *kernels, weft_digest *out);

#endif
