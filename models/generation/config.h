/* What a checkpoint's generation_config.json says. */
#ifndef WEFT_MODELS_GENERATION_CONFIG_H
#define WEFT_MODELS_GENERATION_CONFIG_H

#include "base/json.h"

#include <weft/generate.h>

typedef struct weft_generation_config {
    weft_sampling sampling; /* Its limits are checked when it is used, as a caller may override. */
    int32_t pad_id;
} weft_generation_config;

weft_generation_config weft_default_generation_config(void);

/* Both leave what `json` does not set. A config.json gives only the pad id. */
weft_status weft_read_pad_id(const json_t *json, weft_generation_config *config);
weft_status weft_read_generation_config(const json_t *json, weft_generation_config *config);

#endif
