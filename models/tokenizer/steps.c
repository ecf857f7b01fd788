#include "models/tokenizer/steps.h"

#include <string.h>

static weft_status read_step(const json_t *step, const weft_step_section *section, void *user) {
    const char *type = "";
    WEFT_RETURN_IF(weft_json_string(step, "type", WEFT_REQUIRED, &type));
    if (strcmp(type, "Sequence") == 0) {
        json_t *steps = NULL;
        WEFT_RETURN_IF(weft_json_array(step, section->sequence_key, WEFT_REQUIRED, &steps));
        for (size_t i = 0; i < json_array_size(steps); i++)
            WEFT_RETURN_IF(weft_status_wrap(read_step(json_array_get(steps, i), section, user),
                                            "%s[%zu]", section->sequence_key, i));
        return WEFT_OK;
    }
    for (const weft_step_kind *kind = section->kinds; kind->type; kind++)
        if (strcmp(type, kind->type) == 0)
            return kind->read ? weft_status_wrap(kind->read(user, step), "%s", type) : WEFT_OK;
    return WEFT_FAIL(WEFT_E_UNSUPPORTED, "the step \"%s\" is not supported", type);
}

weft_status weft_read_steps(const json_t *file, const weft_step_section *section, void *user) {
    json_t *step = NULL;
    WEFT_RETURN_IF(weft_json_object(file, section->key, WEFT_OPTIONAL, &step));
    return step ? weft_status_wrap(read_step(step, section, user), "%s", section->key) : WEFT_OK;
}
