#include "models/tokenizer/normalizer.h"

#include "models/tokenizer/nfc.h"

static weft_status read_nfc(void *user, const json_t *step) {
    (void)step;
    weft_normalizer *normalizer = user;
    return WEFT_PUSH(&normalizer->steps, (weft_normalizer_step){WEFT_NORMALIZE_NFC});
}

static weft_status read_prepend(void *user, const json_t *json) {
    weft_normalizer *normalizer = user;
    weft_normalizer_step step = {WEFT_NORMALIZE_PREPEND};
    WEFT_RETURN_IF(weft_step_string(json, "prepend", &normalizer->strings, &step.strings.to));
    return WEFT_PUSH(&normalizer->steps, step);
}

static weft_status read_replace(void *user, const json_t *json) {
    weft_normalizer *normalizer = user;
    weft_normalizer_step step = {WEFT_NORMALIZE_REPLACE};
    WEFT_RETURN_IF(weft_replacement_read(json, &normalizer->strings, &step.strings));
    return WEFT_PUSH(&normalizer->steps, step);
}

static weft_status check_growth(const weft_normalizer *normalizer) {
    weft_growth growth = {0};
    for (size_t i = 0; i < normalizer->steps.count; i++) {
        weft_replacement strings = normalizer->steps.items[i].strings;
        WEFT_RETURN_IF(strings.from.size
                           ? weft_note_growth(&growth, strings.from.size, strings.to.size)
                           : weft_note_growth(&growth, 1, 1 + strings.to.size));
    }
    return WEFT_OK;
}

weft_status weft_normalizer_read(const json_t *file, weft_normalizer *normalizer) {
    static const weft_step_kind kinds[] = {
        {"NFC", read_nfc}, {"Prepend", read_prepend}, {"Replace", read_replace}, {0}};
    static const weft_step_section section = {"normalizer", "normalizers", kinds};
    WEFT_RETURN_IF(weft_read_steps(file, &section, normalizer));
    return weft_status_wrap(check_growth(normalizer), "%s", section.key);
}

void weft_normalizer_release(weft_normalizer *normalizer) {
    free(normalizer->steps.items);
    weft_arena_release(&normalizer->strings);
}

static bool is_ascii(weft_slice text) {
    for (size_t i = 0; i < text.size; i++)
        if (text.data[i] & 0x80)
            return false;
    return true;
}

static weft_status apply(const weft_normalizer_step *step, weft_slice text, weft_bytes *out) {
    weft_status status = WEFT_OK;
    weft_text result = {0};
    if (step->kind == WEFT_NORMALIZE_NFC) {
        WEFT_TRY(weft_append_nfc(&result, text));
    } else if (step->kind == WEFT_NORMALIZE_PREPEND) {
        weft_append_slice(&result, step->strings.to);
        weft_append_slice(&result, text);
    } else {
        weft_append_replaced(&result, text, step->strings);
    }
    out->size = result.count;
    WEFT_TRY(weft_text_take(&result, &out->data));
done:
    weft_text_release(&result);
    return status;
}

weft_status weft_normalize(const weft_normalizer *normalizer, weft_slice text, bool prepends,
                           char **owned, weft_slice *out) {
    *out = text;
    for (size_t i = 0; i < normalizer->steps.count && out->size; i++) {
        const weft_normalizer_step *step = &normalizer->steps.items[i];
        if ((step->kind == WEFT_NORMALIZE_NFC && is_ascii(*out)) ||
            (step->kind == WEFT_NORMALIZE_PREPEND && !prepends))
            continue;
        weft_bytes result = {0};
        WEFT_RETURN_IF(apply(step, *out, &result));
        free(*owned);
        *owned = result.data;
        *out = (weft_slice){result.data, result.size};
    }
    return WEFT_OK;
}
