#ifndef WEFT_MODELS_UNUSED_H
#define WEFT_MODELS_UNUSED_H

#include "models/catalog.h"
#include "models/description.h"

/* Refuses a checkpoint that evidently holds more model than `description`: a further layer, or a
 * bias. Other unused tensors are common, such as masks and heads for other tasks. */
weft_status weft_check_unused(const weft_description *description, weft_catalog *catalog);

#endif
