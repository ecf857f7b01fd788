#include "models/tokenizer/steps.h"

#include "base/limits.h"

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

weft_status weft_note_growth(weft_growth *growth, size_t from, size_t to) {
    double so_far = growth->steps++ ? growth->factor : 1;
    growth->factor = to > from ? so_far * (double)to / (double)from : so_far;
    WEFT_EXPECT(growth->steps <= WEFT_MAX_SECTION_STEPS, WEFT_E_RANGE,
                "there are more than the limit of %d steps", WEFT_MAX_SECTION_STEPS);
    WEFT_EXPECT(growth->factor <= WEFT_MAX_TEXT_GROWTH, WEFT_E_RANGE,
                "the steps could lengthen a text by more than the limit of %d times",
                WEFT_MAX_TEXT_GROWTH);
    return WEFT_OK;
}

weft_status weft_step_string(const json_t *step, const char *key, weft_arena *strings,
                             weft_slice *out) {
    const char *text = "";
    WEFT_RETURN_IF(weft_json_string(step, key, WEFT_REQUIRED, &text));
    out->size = json_string_length(json_object_get(step, key));
    out->data = weft_arena_copy(strings, text, out->size + 1);
    return out->data ? WEFT_OK : weft_out_of_memory();
}

weft_status weft_step_character(const json_t *step, const char *key, weft_arena *strings,
                                weft_slice *out) {
    WEFT_RETURN_IF(weft_step_string(step, key, strings, out));
    WEFT_EXPECT(weft_single_character(*out) > 0, WEFT_E_INVALID, "\"%s\" must be one character",
                key);
    return WEFT_OK;
}

weft_status weft_replacement_read(const json_t *step, weft_arena *strings, weft_replacement *out) {
    json_t *pattern = NULL;
    WEFT_RETURN_IF(weft_json_object(step, "pattern", WEFT_REQUIRED, &pattern));
    WEFT_EXPECT(!json_object_get(pattern, "Regex"), WEFT_E_UNSUPPORTED,
                "a \"Regex\" pattern is not supported");
    WEFT_RETURN_IF(weft_step_string(pattern, "String", strings, &out->from));
    WEFT_EXPECT(out->from.size, WEFT_E_UNSUPPORTED, "an empty pattern is not supported");
    return weft_step_string(step, "content", strings, &out->to);
}

weft_status weft_metaspace_read(const json_t *step, weft_arena *strings, weft_metaspace *out) {
    static const char *const schemes[] = {[WEFT_PREPEND_ALWAYS] = "always",
                                          [WEFT_PREPEND_FIRST] = "first",
                                          [WEFT_PREPEND_NEVER] = "never"};
    bool prepends = true; /* What early files have in place of a scheme. */
    out->split = true;
    WEFT_RETURN_IF(weft_step_character(step, "replacement", strings, &out->mark));
    WEFT_RETURN_IF(weft_json_bool(step, "split", WEFT_OPTIONAL, &out->split));
    WEFT_RETURN_IF(weft_json_bool(step, "add_prefix_space", WEFT_OPTIONAL, &prepends));
    const char *scheme = prepends ? "always" : "never";
    WEFT_RETURN_IF(weft_json_string(step, "prepend_scheme", WEFT_OPTIONAL, &scheme));
    WEFT_EXPECT(prepends || strcmp(scheme, "never") == 0, WEFT_E_INVALID,
                "\"add_prefix_space\" contradicts \"prepend_scheme\"");
    for (size_t i = 0; i < WEFT_COUNT(schemes); i++) {
        if (strcmp(scheme, schemes[i]) == 0) {
            out->prepend = (weft_prepend_scheme)i;
            return WEFT_OK;
        }
    }
    return WEFT_FAIL(WEFT_E_UNSUPPORTED, "the \"prepend_scheme\" \"%s\" is not supported", scheme);
}
