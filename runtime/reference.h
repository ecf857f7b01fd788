/* The reference device runs each operator's own float64 code instead of kernels. */
#ifndef WEFT_RUNTIME_REFERENCE_H
#define WEFT_RUNTIME_REFERENCE_H

#include "runtime/backend.h"

weft_status weft_reference_run(const weft_call *call, const weft_address slots[WEFT_SLOT_COUNT]);

#endif
