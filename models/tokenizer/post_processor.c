#include "base/limits.h"
#include "models/tokenizer/steps.h"
#include "models/tokenizer/tokenizer.h"

static weft_status append_special(const json_t *step, const json_t *piece, weft_id_list *list) {
    const char *name = "";
    json_t *ids = NULL;
    WEFT_RETURN_IF(weft_json_string(piece, "id", WEFT_REQUIRED, &name));
    const json_t *token = json_object_get(json_object_get(step, "special_tokens"), name);
    WEFT_EXPECT(token, WEFT_E_INVALID, "\"%s\" is not in \"special_tokens\"", name);
    WEFT_RETURN_IF(weft_json_array(token, "ids", WEFT_REQUIRED, &ids));
    WEFT_EXPECT(list->count + json_array_size(ids) <= WEFT_MAX_TEMPLATE_IDS, WEFT_E_RANGE,
                "it adds more than the limit of %d ids", WEFT_MAX_TEMPLATE_IDS);
    for (size_t i = 0; i < json_array_size(ids); i++) {
        int64_t id = -1;
        WEFT_EXPECT(weft_json_as_int(json_array_get(ids, i), &id) && id >= 0 && id < WEFT_ID_LIMIT,
                    WEFT_E_INVALID, "the \"ids\" of \"%s\" must be token ids", name);
        WEFT_RETURN_IF(WEFT_PUSH(list, (int32_t)id));
    }
    return WEFT_OK;
}

static weft_status read_template(void *user, const json_t *step) {
    weft_tokenizer *tokenizer = user;
    WEFT_EXPECT(tokenizer->before.count + tokenizer->after.count == 0, WEFT_E_UNSUPPORTED,
                "a second template is not supported");
    json_t *pieces = NULL;
    WEFT_RETURN_IF(weft_json_array(step, "single", WEFT_REQUIRED, &pieces));
    size_t sequences = 0;
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        if (json_object_get(piece, "Sequence")) {
            sequences++;
            continue;
        }
        weft_id_list *list = sequences ? &tokenizer->after : &tokenizer->before;
        WEFT_RETURN_IF(weft_status_wrap(
            append_special(step, json_object_get(piece, "SpecialToken"), list), "single[%zu]", i));
    }
    WEFT_EXPECT(sequences == 1, WEFT_E_UNSUPPORTED, "\"single\" must hold the text exactly once");
    return WEFT_OK;
}

weft_status weft_post_processor_read(const json_t *file, weft_tokenizer *tokenizer) {
    /* Here ByteLevel only adjusts offsets, which weft does not report. */
    static const weft_step_kind kinds[] = {
        {"ByteLevel", NULL}, {"TemplateProcessing", read_template}, {0}};
    static const weft_step_section section = {"post_processor", "processors", kinds};
    return weft_read_steps(file, &section, tokenizer);
}
