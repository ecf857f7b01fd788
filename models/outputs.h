/* The host tensors that a model's run hands out. */
#ifndef WEFT_MODELS_OUTPUTS_H
#define WEFT_MODELS_OUTPUTS_H

#include "base/arena.h"
#include "base/array.h"

#include <weft/model.h>

struct weft_outputs {
    WEFT_ARRAY(weft_tensor) tensors; /* Each one's data is an allocation of its own. */
    weft_arena arena;                /* Names and shapes. */
};

/* Appends zeros with the name, dtype and shape of `like`. */
weft_status weft_outputs_add(weft_outputs *outputs, weft_tensor like);

#endif
