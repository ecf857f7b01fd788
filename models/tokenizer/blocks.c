#include "models/tokenizer/blocks.h"

#include "base/limits.h"
#include "base/parallel.h"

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
    WEFT_EXPECT(have < WEFT_MAX_TEXT_BYTES, WEFT_E_RANGE,
                "a stretch with no white space to cut at is past the limit of %d MiB",
                WEFT_MAX_TEXT_BYTES >> 20);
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

/* Searches back from `offset`, and stays a margin away from `floor`. */
static weft_status find_seam(const weft_block_encoder *encoder, size_t floor, size_t offset,
                             seam *out) {
    weft_status status = WEFT_OK;
    weft_id_list left = {0};
    weft_id_list both = {0};
    const char *text = encoder->text.items;
    for (int trials = 0; offset > floor + MARGIN && trials < MOST_TRIALS; offset--) {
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

typedef struct part {
    seam start;
    size_t end;
    weft_id_list ids; /* The margin's come first. */
} part;

typedef struct division {
    const weft_block_encoder *encoder;
    part *parts;
    size_t count;
} division;

static weft_status place_part(void *user, size_t index) {
    const division *d = user;
    size_t size = d->encoder->part_size;
    return find_seam(d->encoder, index ? index * size : d->encoder->given_size, (index + 1) * size,
                     &d->parts[index + 1].start);
}

static weft_status encode_part(void *user, size_t index) {
    const division *d = user;
    part *p = &d->parts[index];
    return encode(d->encoder, p->start.margin_start, p->end, &p->ids);
}

/* A word longer than the margin may end in another token than the one that was tried. */
static bool ends_as_tried(const weft_id_list *ids, seam cut) {
    return ids->count > 0 && ids->items[ids->count - 1] == cut.last_id;
}

/* Replaces `ids` with those of the text before `end`, unless a seam between parts does not hold. */
static weft_status encode_in_parts(weft_block_encoder *encoder, size_t end, bool *joined) {
    weft_status status = WEFT_OK;
    size_t most = end / encoder->part_size;
    division d = {.encoder = encoder};
    WEFT_ALLOC(d.parts, most);
    WEFT_TRY(weft_parallel_for(most - 1, encoder->threads, place_part, &d));
    for (size_t i = 1; i < most; i++) {
        if (!d.parts[i].start.offset)
            continue;
        d.parts[d.count++].end = d.parts[i].start.offset;
        d.parts[d.count].start = d.parts[i].start;
    }
    d.parts[d.count++].end = end;
    WEFT_TRY(weft_parallel_for(d.count, encoder->threads, encode_part, &d));
    weft_id_list *ids = &encoder->ids;
    ids->count = 0;
    for (const part *p = d.parts; p < d.parts + d.count; p++) {
        if (p->ids.count < p->start.margin_count || (p > d.parts && !ends_as_tried(ids, p->start)))
            goto done;
        size_t count = p->ids.count - p->start.margin_count;
        WEFT_TRY(WEFT_RESERVE(ids, ids->count + count + 1));
        memcpy(ids->items + ids->count, p->ids.items + p->start.margin_count,
               count * sizeof *ids->items);
        ids->count += count;
    }
    *joined = true;
done:
    for (size_t i = 0; i < d.count; i++)
        free(d.parts[i].ids.items);
    free(d.parts);
    return status;
}

static weft_status encode_block(weft_block_encoder *encoder, size_t end) {
    bool joined = false;
    if (encoder->part_size / 2 >= MARGIN && end / 2 >= encoder->part_size)
        WEFT_RETURN_IF(encode_in_parts(encoder, end, &joined));
    return joined ? WEFT_OK : encode(encoder, 0, end, &encoder->ids);
}

/* Encodes the text up to a seam, if it has one. */
static weft_status encode_to_seam(weft_block_encoder *encoder, seam *out) {
    seam cut = {0};
    size_t last = encoder->text.count > MARGIN ? encoder->text.count - MARGIN - 1 : 0;
    WEFT_RETURN_IF(find_seam(encoder, encoder->given_size, last, &cut));
    if (!cut.offset)
        return WEFT_OK;
    WEFT_RETURN_IF(encode_block(encoder, cut.offset));
    if (ends_as_tried(&encoder->ids, cut))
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
        WEFT_RETURN_IF(encode_block(encoder, encoder->text.count));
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
