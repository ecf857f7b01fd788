/* From the gradients of a graph's parameters to those of the stored tensors behind them. */
#ifndef WEFT_MODELS_GRADIENTS_H
#define WEFT_MODELS_GRADIENTS_H

#include "models/catalog.h"
#include "models/outputs.h"

/* Replaces each "grad.PARAMETER" by a "grad.TENSOR" for each of its parts, in the stored layout.
 * A tensor that is part of several parameters gets their sum, and a quantised one nothing. */
weft_status weft_gradients_to_stored(const weft_catalog *catalog, weft_outputs *outputs);

#endif
