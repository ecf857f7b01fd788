/* verify_passes: runs drafts on the reference device and compares them with the original graph. */
#ifndef WEFT_RUNTIME_VALUE_CHECK_H
#define WEFT_RUNTIME_VALUE_CHECK_H

#include "runtime/context.h"

typedef struct weft_value_check weft_value_check;

/* Runs the original. It uses the host inputs and weights that `options` has, and makes up the
 * rest, state included, so the caller's state is never touched. */
weft_status weft_value_check_create(const weft_context *context, const weft_graph *original,
                                    const weft_compile_options *options, weft_value_check **out);
void weft_value_check_destroy(weft_value_check *check);

/* For weft_transaction, with a weft_value_check. */
weft_status weft_value_check_run(void *check, const weft_graph *draft);

#endif
