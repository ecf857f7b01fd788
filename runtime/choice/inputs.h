/* Made-up inputs for one call, the same in every process. */
#ifndef WEFT_RUNTIME_CHOICE_INPUTS_H
#define WEFT_RUNTIME_CHOICE_INPUTS_H

#include "codegen/compiler.h"

/* Fills zeroed host memory, one piece for each input that is present, in these forms. Fails for an
 * integer input whose valid values it does not know. */
weft_status weft_make_up_inputs(const weft_call *call, const weft_form *forms, void *const *in);

#endif
