#include "models/tokenizer/decoding.h"

static weft_status expect_single_tokens(const weft_decoding *decoding) {
    WEFT_EXPECT(decoding->bytes == WEFT_BYTES_NONE && !decoding->fused, WEFT_E_UNSUPPORTED,
                "this step is not supported after ByteFallback, ByteLevel or Fuse");
    return WEFT_OK;
}

static weft_status read_replace(void *user, const json_t *step) {
    weft_decoding *decoding = user;
    weft_token_rewrite rewrite = {0};
    WEFT_RETURN_IF(expect_single_tokens(decoding));
    WEFT_RETURN_IF(weft_replacement_read(step, &decoding->strings, &rewrite.strings));
    return WEFT_PUSH(&decoding->rewrites, rewrite);
}

static weft_status read_metaspace(void *user, const json_t *step) {
    weft_decoding *decoding = user;
    weft_metaspace metaspace = {0};
    WEFT_RETURN_IF(expect_single_tokens(decoding));
    WEFT_RETURN_IF(weft_metaspace_read(step, &decoding->strings, &metaspace));
    weft_token_rewrite rewrite = {{metaspace.mark, {" ", 1}},
                                  metaspace.prepend != WEFT_PREPEND_NEVER};
    return WEFT_PUSH(&decoding->rewrites, rewrite);
}

static weft_status read_byte_fallback(void *user, const json_t *step) {
    (void)step;
    weft_decoding *decoding = user;
    WEFT_RETURN_IF(expect_single_tokens(decoding));
    decoding->bytes = WEFT_BYTES_FALLBACK;
    return WEFT_OK;
}

static weft_status read_fuse(void *user, const json_t *step) {
    (void)step;
    ((weft_decoding *)user)->fused = true;
    return WEFT_OK;
}

static weft_status read_byte_level(void *user, const json_t *step) {
    weft_decoding *decoding = user;
    WEFT_RETURN_IF(expect_single_tokens(decoding));
    decoding->bytes = WEFT_BYTES_SPELLED;
    return read_fuse(decoding, step);
}

static weft_status read_strip(void *user, const json_t *step) {
    weft_decoding *decoding = user;
    int64_t stop = 0;
    WEFT_EXPECT(decoding->fused && !decoding->stripped.size, WEFT_E_UNSUPPORTED,
                "this step is supported once, after Fuse or ByteLevel");
    WEFT_RETURN_IF(weft_step_character(step, "content", &decoding->strings, &decoding->stripped));
    WEFT_RETURN_IF(weft_json_int(step, "start", WEFT_REQUIRED, &decoding->strip_count));
    WEFT_RETURN_IF(weft_json_int(step, "stop", WEFT_REQUIRED, &stop));
    WEFT_EXPECT(decoding->strip_count >= 0, WEFT_E_INVALID, "\"start\" is negative");
    WEFT_EXPECT(stop == 0, WEFT_E_UNSUPPORTED, "a \"stop\" other than 0 is not supported");
    return WEFT_OK;
}

static weft_status check_growth(const weft_decoding *decoding) {
    weft_growth growth = {0};
    for (size_t i = 0; i < decoding->rewrites.count; i++) {
        weft_replacement strings = decoding->rewrites.items[i].strings;
        WEFT_RETURN_IF(weft_note_growth(&growth, strings.from.size, strings.to.size));
    }
    return WEFT_OK;
}

weft_status weft_decoding_read(const json_t *file, bool byte_level, weft_decoding *decoding) {
    static const weft_step_kind kinds[] = {{"Replace", read_replace},
                                           {"Metaspace", read_metaspace},
                                           {"ByteFallback", read_byte_fallback},
                                           {"ByteLevel", read_byte_level},
                                           {"Fuse", read_fuse},
                                           {"Strip", read_strip},
                                           {0}};
    static const weft_step_section section = {"decoder", "decoders", kinds};
    json_t *step = NULL;
    WEFT_RETURN_IF(
        weft_json_object(file, section.key, byte_level ? WEFT_OPTIONAL : WEFT_REQUIRED, &step));
    WEFT_RETURN_IF(step ? weft_read_steps(file, &section, decoding)
                        : read_byte_level(decoding, NULL));
    return weft_status_wrap(check_growth(decoding), "%s", section.key);
}

void weft_decoding_release(weft_decoding *decoding) {
    free(decoding->rewrites.items);
    weft_arena_release(&decoding->strings);
}
