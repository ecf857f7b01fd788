#include "models/tokenizer/pretokenizer.h"

#include "models/tokenizer/byte_spelling.h"

/* GPT-2's rule, which ByteLevel applies without spelling it out in the file. */
static const char byte_level_pattern[] =
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+";

static const char *const behavior_names[] = {
    [WEFT_SPLIT_ISOLATED] = "Isolated",
    [WEFT_SPLIT_REMOVED] = "Removed",
    [WEFT_SPLIT_MERGED_WITH_PREVIOUS] = "MergedWithPrevious",
    [WEFT_SPLIT_MERGED_WITH_NEXT] = "MergedWithNext",
    [WEFT_SPLIT_CONTIGUOUS] = "Contiguous",
};

/* Takes over the stage's pattern. */
static weft_status add_stage(weft_pretokenizer *pretokenizer, weft_stage stage) {
    if (pretokenizer->count == WEFT_MOST_STAGES) {
        pcre2_code_free(stage.pattern);
        return WEFT_FAIL(WEFT_E_RANGE, "too many steps: the limit is %d stages", WEFT_MOST_STAGES);
    }
    pretokenizer->stages[pretokenizer->count++] = stage;
    return WEFT_OK;
}

static weft_status add_split(weft_pretokenizer *pretokenizer, const char *regex,
                             weft_split_behavior behavior) {
    weft_stage stage = {.kind = WEFT_STAGE_SPLIT, .behavior = behavior};
    WEFT_RETURN_IF(weft_pattern_compile(regex, &stage.pattern));
    return add_stage(pretokenizer, stage);
}

static weft_status read_byte_level(void *user, const json_t *step) {
    weft_pretokenizer *pretokenizer = user;
    pretokenizer->byte_level = true;
    bool add_prefix_space = true;
    bool use_regex = true;
    WEFT_RETURN_IF(weft_json_bool(step, "add_prefix_space", WEFT_REQUIRED, &add_prefix_space));
    WEFT_RETURN_IF(weft_json_bool(step, "use_regex", WEFT_OPTIONAL, &use_regex));
    weft_stage prefix = {.kind = WEFT_STAGE_MARK_SPACES, .spaces = {{" ", 1}, WEFT_PREPEND_ALWAYS}};
    if (add_prefix_space)
        WEFT_RETURN_IF(add_stage(pretokenizer, prefix));
    if (use_regex)
        WEFT_RETURN_IF(add_split(pretokenizer, byte_level_pattern, WEFT_SPLIT_ISOLATED));
    return add_stage(pretokenizer, (weft_stage){.kind = WEFT_STAGE_SPELL_BYTES});
}

static weft_status read_metaspace(void *user, const json_t *step) {
    weft_pretokenizer *pretokenizer = user;
    weft_stage marking = {.kind = WEFT_STAGE_MARK_SPACES};
    WEFT_RETURN_IF(weft_metaspace_read(step, &pretokenizer->strings, &marking.spaces));
    WEFT_RETURN_IF(add_stage(pretokenizer, marking));
    if (!marking.spaces.split)
        return WEFT_OK;
    weft_stage cutting = {.kind = WEFT_STAGE_SPLIT, .behavior = WEFT_SPLIT_MERGED_WITH_NEXT};
    WEFT_RETURN_IF(weft_pattern_literal(marking.spaces.mark.data, &cutting.pattern));
    return add_stage(pretokenizer, cutting);
}

static weft_status read_digits(void *pretokenizer, const json_t *step) {
    bool individual = false;
    WEFT_RETURN_IF(weft_json_bool(step, "individual_digits", WEFT_REQUIRED, &individual));
    return add_split(pretokenizer, individual ? "\\p{N}" : "\\p{N}+", WEFT_SPLIT_ISOLATED);
}

static weft_status read_behavior(const json_t *step, weft_split_behavior *out) {
    const char *name = "";
    WEFT_RETURN_IF(weft_json_string(step, "behavior", WEFT_REQUIRED, &name));
    for (size_t i = 0; i < WEFT_COUNT(behavior_names); i++) {
        if (strcmp(name, behavior_names[i]) == 0) {
            *out = (weft_split_behavior)i;
            return WEFT_OK;
        }
    }
    return WEFT_FAIL(WEFT_E_UNSUPPORTED, "the \"behavior\" \"%s\" is not supported", name);
}

static weft_status read_split(void *pretokenizer, const json_t *step) {
    weft_stage stage = {.kind = WEFT_STAGE_SPLIT};
    json_t *pattern = NULL;
    const char *literal = NULL;
    const char *regex = "";
    WEFT_RETURN_IF(read_behavior(step, &stage.behavior));
    WEFT_RETURN_IF(weft_json_bool(step, "invert", WEFT_OPTIONAL, &stage.invert));
    WEFT_RETURN_IF(weft_json_object(step, "pattern", WEFT_REQUIRED, &pattern));
    WEFT_RETURN_IF(weft_json_string(pattern, "String", WEFT_OPTIONAL, &literal));
    if (literal) {
        WEFT_RETURN_IF(weft_pattern_literal(literal, &stage.pattern));
    } else {
        WEFT_RETURN_IF(weft_json_string(pattern, "Regex", WEFT_REQUIRED, &regex));
        WEFT_RETURN_IF(weft_pattern_compile(regex, &stage.pattern));
    }
    return add_stage(pretokenizer, stage);
}

/* A spelt byte takes up to two, and a piece of one byte may get a mark. */
static weft_status check_growth(const weft_pretokenizer *pretokenizer) {
    weft_growth growth = {0};
    for (size_t i = 0; i < pretokenizer->count; i++) {
        const weft_stage *stage = &pretokenizer->stages[i];
        size_t added = stage->kind == WEFT_STAGE_SPELL_BYTES ? 1 : stage->spaces.mark.size;
        WEFT_RETURN_IF(weft_note_growth(&growth, 1, 1 + added));
    }
    return WEFT_OK;
}

weft_status weft_pretokenizer_read(const json_t *file, weft_pretokenizer *pretokenizer) {
    static const weft_step_kind kinds[] = {{"ByteLevel", read_byte_level},
                                           {"Digits", read_digits},
                                           {"Metaspace", read_metaspace},
                                           {"Split", read_split},
                                           {0}};
    static const weft_step_section section = {"pre_tokenizer", "pretokenizers", kinds};
    WEFT_RETURN_IF(weft_read_steps(file, &section, pretokenizer));
    return weft_status_wrap(check_growth(pretokenizer), "%s", section.key);
}

void weft_pretokenizer_release(weft_pretokenizer *pretokenizer) {
    for (size_t i = 0; i < pretokenizer->count; i++)
        pcre2_code_free(pretokenizer->stages[i].pattern);
    weft_arena_release(&pretokenizer->strings);
}

static weft_status run_stage(weft_word_stream *stream, size_t index, weft_slice text);

/* A text being cut into segments that either matched or lie between matches. The open piece holds
 * the segments that have been joined so far. */
typedef struct cutter {
    weft_word_stream *stream;
    size_t index;
    weft_slice text;
    size_t begin, end; /* Of the open piece. */
    bool after_match;
} cutter;

static bool joins(weft_split_behavior behavior, bool first_matched, bool second_matched) {
    switch (behavior) {
    case WEFT_SPLIT_MERGED_WITH_PREVIOUS:
        return !first_matched && second_matched;
    case WEFT_SPLIT_MERGED_WITH_NEXT:
        return first_matched && !second_matched;
    case WEFT_SPLIT_CONTIGUOUS:
        return first_matched == second_matched;
    default:
        return false;
    }
}

static weft_status close_piece(cutter *cut) {
    weft_slice piece = weft_subslice(cut->text, cut->begin, cut->end);
    cut->stream->past_start |= cut->begin > 0;
    cut->begin = cut->end;
    return run_stage(cut->stream, cut->index + 1, piece);
}

/* Takes the segment from the end of the last one to `end`. */
static weft_status add_segment(cutter *cut, size_t end, bool matched) {
    const weft_stage *stage = &cut->stream->pretokenizer->stages[cut->index];
    matched = matched != stage->invert;
    if (!joins(stage->behavior, cut->after_match, matched))
        WEFT_RETURN_IF(close_piece(cut));
    cut->end = end;
    cut->after_match = matched;
    if (matched && stage->behavior == WEFT_SPLIT_REMOVED)
        cut->begin = end;
    return WEFT_OK;
}

static weft_status split(weft_word_stream *stream, size_t index, weft_slice text) {
    const pcre2_code *pattern = stream->pretokenizer->stages[index].pattern;
    cutter cut = {.stream = stream, .index = index, .text = text};
    for (size_t from = 0; from < text.size;) {
        weft_found found = {0};
        WEFT_RETURN_IF(weft_pattern_find(pattern, &stream->matcher, text, from, &found));
        if (!found.any)
            break;
        /* An empty match cuts too, unless it touches the previous match. */
        bool repeats = from > 0 && found.end == cut.end;
        if (found.begin > cut.end)
            WEFT_RETURN_IF(add_segment(&cut, found.begin, false));
        if (!repeats)
            WEFT_RETURN_IF(add_segment(&cut, found.end, true));
        from = found.end;
        if (found.end == found.begin && from < text.size)
            weft_utf8_next(text, &from);
    }
    if (cut.end < text.size)
        WEFT_RETURN_IF(add_segment(&cut, text.size, false));
    return close_piece(&cut);
}

static void mark_spaces(const weft_word_stream *stream, const weft_metaspace *spaces,
                        weft_slice text, weft_text *out) {
    bool at_start = !stream->past_start;
    bool prepends = at_start ? spaces->prepend != WEFT_PREPEND_NEVER && !stream->continues
                             : spaces->prepend == WEFT_PREPEND_ALWAYS;
    if (prepends && text.data[0] != ' ' && !weft_starts_with(text, spaces->mark))
        weft_append_slice(out, spaces->mark);
    weft_append_replaced(out, text, (weft_replacement){{" ", 1}, spaces->mark});
}

static weft_status run_stage(weft_word_stream *stream, size_t index, weft_slice text) {
    if (text.size == 0)
        return WEFT_OK;
    if (index == stream->pretokenizer->count)
        return stream->on_word(stream->user, text);
    const weft_stage *stage = &stream->pretokenizer->stages[index];
    if (stage->kind == WEFT_STAGE_SPLIT)
        return split(stream, index, text);

    weft_text *rewritten = &stream->rewritten[index];
    rewritten->count = 0;
    if (stage->kind == WEFT_STAGE_SPELL_BYTES)
        weft_spell_bytes(text, rewritten);
    else
        mark_spaces(stream, &stage->spaces, text, rewritten);
    if (rewritten->failed)
        return weft_out_of_memory();
    return run_stage(stream, index + 1, (weft_slice){rewritten->items, rewritten->count});
}

weft_status weft_word_stream_feed(weft_word_stream *stream, weft_slice text) {
    return run_stage(stream, 0, text);
}

void weft_word_stream_release(weft_word_stream *stream) {
    weft_matcher_release(&stream->matcher);
    for (size_t i = 0; i < WEFT_MOST_STAGES; i++)
        weft_text_release(&stream->rewritten[i]);
}
