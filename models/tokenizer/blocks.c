#include "models/tokenizer/blocks.h"

#include <errno.h>

/* The bytes on each side of a seam that show whether a token spans it. Those on the left are also
 * encoded again with the next block, so that they take what a text's start is given. */
enum { MARGIN = 512, MOST_TRIALS = 64 };

static weft_slice bytes_of(const weft_block_encoder *encoder, size_t begin, size_t end) {
    return (weft_slice){encoder->text.items + begin, end - begin};
}

/* Replaces `ids`. */
static weft_status encode(const weft_block_encoder *encoder, size_t begin, size_t end,
                          weft_id_list *ids) {
    weft_encode_options options = {.size = sizeof options,
                                   .start_token = WEFT_START_NEVER,
                                   .special_as_text = encoder->special_as_text};
    free(ids->items);
    *ids = (weft_id_list){0};
    return weft_tokenizer_encode(encoder->tokenizer, encoder->text.items + begin, end - begin,
                                 &options, &ids->items, &ids->count);
}

/* Where the character starts that has the byte at `offset`. */
static size_t character_start(const weft_block_encoder *encoder, size_t offset) {
    for (int i = 0; i < 3 && offset > 0 && (encoder->text.items[offset] & 0xC0) == 0x80; i++)
        offset--;
    return offset;
}

static weft_status skip_byte_order_mark(weft_block_encoder *encoder) {
    weft_slice text = bytes_of(encoder, 0, encoder->text.count);
    WEFT_EXPECT(!weft_starts_with(text, (weft_slice){"\xFF\xFE", 2}) &&
                    !weft_starts_with(text, (weft_slice){"\xFE\xFF", 2}),
                WEFT_E_INVALID, "the text is UTF-16; save it as UTF-8");
    if (weft_starts_with(text, (weft_slice){"\xEF\xBB\xBF", 3})) {
        encoder->text.count -= 3;
        memmove(encoder->text.items, text.data + 3, encoder->text.count);
    }
    return WEFT_OK;
}

/* At least doubles the text, so that a search for a seam that goes on failing takes linear time. */
static weft_status read_more(weft_block_encoder *encoder) {
    size_t have = encoder->text.count;
    size_t wanted = have > encoder->block_size ? have : encoder->block_size;
    WEFT_RETURN_IF(WEFT_RESERVE(&encoder->text, have + wanted));
    encoder->text.count += fread(encoder->text.items + have, 1, wanted, encoder->stream);
    WEFT_EXPECT(!ferror(encoder->stream), WEFT_E_IO, "cannot read: %s", strerror(errno));
    encoder->finished = feof(encoder->stream) != 0;
    if (!encoder->started)
        WEFT_RETURN_IF(skip_byte_order_mark(encoder));
    encoder->started = true;
    size_t end = encoder->text.count;
    if (!encoder->finished) /* The last character may be cut short. */
        end = character_start(encoder, end - 1);
    return weft_utf8_check(bytes_of(encoder, 0, end), encoder->lines_before + 1);
}

static bool is_space(char byte) {
    return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

typedef struct seam {
    size_t offset; /* 0 if there is none. */
    size_t margin_start, margin_count;
    int32_t last_id; /* Of the margin. */
} seam;

static weft_status find_seam(const weft_block_encoder *encoder, seam *out) {
    weft_status status = WEFT_OK;
    weft_id_list left = {0};
    weft_id_list both = {0};
    const char *text = encoder->text.items;
    size_t offset = encoder->text.count > MARGIN ? encoder->text.count - MARGIN - 1 : 0;
    for (int trials = 0; offset > encoder->given_size + MARGIN && trials < MOST_TRIALS; offset--) {
        if (!is_space(text[offset]) || is_space(text[offset - 1]))
            continue;
        trials++;
        size_t begin = character_start(encoder, offset - MARGIN);
        WEFT_TRY(encode(encoder, begin, offset, &left));
        WEFT_TRY(encode(encoder, begin, character_start(encoder, offset + MARGIN), &both));
        if (left.count > 0 && left.count <= both.count &&
            memcmp(left.items, both.items, left.count * sizeof *left.items) == 0) {
            *out = (seam){offset, begin, left.count, left.items[left.count - 1]};
            break;
        }
    }
done:
    free(left.items);
    free(both.items);
    return status;
}

static void move_past(weft_block_encoder *encoder, seam cut) {
    char *text = encoder->text.items;
    for (size_t i = 0; i < cut.margin_start; i++)
        encoder->lines_before += text[i] == '\n';
    encoder->text.count -= cut.margin_start;
    memmove(text, text + cut.margin_start, encoder->text.count);
    encoder->given_size = cut.offset - cut.margin_start;
    encoder->given_count = cut.margin_count;
}

/* Encodes the text up to a seam, if it has one. */
static weft_status encode_to_seam(weft_block_encoder *encoder, seam *out) {
    seam cut = {0};
    WEFT_RETURN_IF(find_seam(encoder, &cut));
    if (!cut.offset)
        return WEFT_OK;
    weft_id_list *ids = &encoder->ids;
    WEFT_RETURN_IF(encode(encoder, 0, cut.offset, ids));
    /* A word longer than the margin may end in another token than the one that was tried. */
    if (ids->count > 0 && ids->items[ids->count - 1] == cut.last_id)
        *out = cut;
    return WEFT_OK;
}

weft_status weft_block_encoder_next(weft_block_encoder *encoder, const int32_t **ids,
                                    size_t *count) {
    seam cut = {0};
    while (!cut.offset && !encoder->finished) {
        WEFT_RETURN_IF(read_more(encoder));
        if (!encoder->finished)
            WEFT_RETURN_IF(encode_to_seam(encoder, &cut));
    }
    if (!cut.offset)
        WEFT_RETURN_IF(encode(encoder, 0, encoder->text.count, &encoder->ids));
    WEFT_EXPECT(encoder->ids.count >= encoder->given_count, WEFT_E_UNSUPPORTED,
                "the tokenizer looks too far ahead to encode the text in blocks");
    *ids = encoder->ids.items + encoder->given_count;
    *count = encoder->ids.count - encoder->given_count;
    if (cut.offset)
        move_past(encoder, cut);
    return WEFT_OK;
}

void weft_block_encoder_release(weft_block_encoder *encoder) {
    free(encoder->text.items);
    free(encoder->ids.items);
}
