#include "models/generation/transcript.h"

#include "models/tokenizer/unicode.h"

#include <string.h>

weft_status weft_check_stop_strings(weft_stop_strings stops) {
    for (size_t i = 0; i < stops.count; i++) {
        const char *stop = stops.items ? stops.items[i] : NULL;
        WEFT_EXPECT(stop && *stop, WEFT_E_INVALID, "stop string %zu is empty", i + 1);
        WEFT_RETURN_IF(weft_status_wrap(weft_utf8_check((weft_slice){stop, strlen(stop)}, 1),
                                        "stop string %zu", i + 1));
    }
    return WEFT_OK;
}

typedef enum match { NO_MATCH, BEGUN, WHOLE } match;

static match match_at(const weft_text *text, size_t start, weft_stop_strings stops) {
    match found = NO_MATCH;
    for (size_t i = 0, left = text->count - start; i < stops.count; i++) {
        size_t size = strlen(stops.items[i]);
        if (memcmp(text->items + start, stops.items[i], size < left ? size : left) != 0)
            continue;
        if (size <= left)
            return WHOLE;
        found = BEGUN;
    }
    return found;
}

weft_status weft_transcript_add(weft_transcript *transcript, weft_stop_strings stops,
                                const char *text, size_t size) {
    weft_text *all = &transcript->text;
    if (transcript->stopped || size == 0)
        return WEFT_OK;
    weft_text_append(all, text, size);
    if (all->failed)
        return weft_out_of_memory();
    for (size_t start = transcript->settled; start < all->count; start++) {
        match found = match_at(all, start, stops);
        if (found == WHOLE) {
            all->items[start] = '\0';
            all->count = transcript->settled = start;
            transcript->stopped = true;
        } else if (found == NO_MATCH && transcript->settled == start) {
            transcript->settled++;
        }
    }
    return WEFT_OK;
}
