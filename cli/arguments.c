#include "arguments.h"

#include "command.h"
#include "options.h"

#include <errno.h>
#include <math.h>
#include <string.h>

bool parse_integer(const char *text, int64_t least, int64_t most, int64_t *out) {
    char *end = NULL;
    errno = 0;
    *out = strtoll(text, &end, 10);
    return end != text && *end == '\0' && errno == 0 && *out >= least && *out <= most;
}

static bool is_among(const char *word, const char *choices) {
    size_t size = strcspn(choices, "|");
    if (strlen(word) == size && strncmp(word, choices, size) == 0)
        return true;
    return choices[size] && is_among(word, choices + size + 1);
}

static bool parse_bytes(const char *text, int64_t *out) {
    static const char *const units[][2] = {
        {"", "B"}, {"kB", "KiB"}, {"MB", "MiB"}, {"GB", "GiB"}, {"TB", "TiB"}};
    char *end = NULL;
    double number = strtod(text, &end), bytes = 0;
    for (size_t power = 0; power < COUNT(units); power++)
        for (int binary = 0; binary < 2; binary++)
            if (strcasecmp(end, units[power][binary]) == 0)
                bytes = number * pow(binary ? 1024 : 1000, (double)power);
    bool valid = bytes >= 1 && bytes < 0x1p62;
    *out = valid ? (int64_t)bytes : WEFT_UNLIMITED_MEMORY;
    return valid || strcmp(text, "unlimited") == 0;
}

static bool put_last(const char ***words, size_t count, const char *word) {
    const char **longer = reallocarray(*words, count + 1, sizeof *longer);
    if (!longer)
        return false;
    longer[count] = word;
    *words = longer;
    return true;
}

static weft_status append(list *values, const char *name, const char *text) {
    if (!put_last(&values->options, values->count, name) ||
        !put_last(&values->texts, values->count, text))
        return out_of_memory();
    values->count++;
    return WEFT_OK;
}

static weft_status store(const option *o, const char *text, arguments *args) {
    void *member = (char *)args + o->offset;
    if (o->kind == LIST)
        return append(member, o->name, text);
    if (o->kind == POSITIVE || o->kind == NATURAL) {
        int64_t least = o->kind == POSITIVE;
        int64_t most = o->kind == POSITIVE ? INT32_MAX : INT64_MAX;
        if (!parse_integer(text, least, most, member))
            return INVALID("%s takes a whole number from %d to %lld, not \"%s\"", o->name,
                           (int)least, (long long)most, text);
    } else if (o->kind == BYTES) {
        if (!parse_bytes(text, member))
            return INVALID("%s takes a size such as 80GB or 512MiB, or unlimited, not \"%s\"",
                           o->name, text);
    } else if (o->kind == AMOUNT) {
        char *end = NULL;
        double number = strtod(text, &end);
        if (end == text || *end || !isfinite(number) || number < 0)
            return INVALID("%s takes a number from 0, not \"%s\"", o->name, text);
        *(double *)member = number;
    } else if (o->kind == FACTOR || o->kind == SHARE) {
        char *end = NULL;
        double number = strtod(text, &end);
        if (*end || !isfinite(number) || number <= 0 || (o->kind == SHARE && number > 1))
            return INVALID("%s takes a number above 0%s, not \"%s\"", o->name,
                           o->kind == SHARE ? " and at most 1" : "", text);
        *(double *)member = number;
    } else {
        if (o->kind == CHOICE && !is_among(text, o->value))
            return INVALID("%s %s is not supported; choose from %s", o->name, text, o->value);
        if (!*text)
            return INVALID("%s needs a value: %s", o->name, o->value);
        *(const char **)member = text;
    }
    return WEFT_OK;
}

/* Reads the option at `*index`, and moves the index to its last word. */
static weft_status parse_option(unsigned command, int count, char **words, int *index,
                                arguments *args) {
    const char *word = words[*index];
    const option *o = find_option(command, word);
    if (!o)
        return INVALID("unknown option %s", word);
    if (!(o->commands & command))
        return INVALID("%s does not apply to this command", o->name);
    const char *attached = strchr(word, '=');
    if (o->kind == FLAG) {
        *(bool *)((char *)args + o->offset) = true;
        return attached ? INVALID("%s takes no value", o->name) : WEFT_OK;
    }
    if (!attached && *index + 1 == count)
        return INVALID("%s needs a value: %s", o->name, o->value);
    return store(o, attached ? attached + 1 : words[++*index], args);
}

weft_status parse_arguments(unsigned command, int count, char **words, arguments *out) {
    weft_status status = WEFT_OK;
    *out = (arguments){.command = command,
                       .max_new_tokens = 256,
                       .top_k = -1,
                       .seed = -1,
                       .pad_id = -1,
                       .end_id = -1,
                       .lr = -1,
                       .clip_norm = -1,
                       .random_seed = -1};
    bool options_ended = false;
    for (int i = 0; i < count && !status; i++) {
        if (!options_ended && strcmp(words[i], "--") == 0)
            options_ended = true;
        else if (!options_ended && words[i][0] == '-')
            status = parse_option(command, count, words, &i, out);
        else if (out->source || command == DOCTOR)
            status = INVALID("unexpected argument \"%s\"", words[i]);
        else
            out->source = words[i];
    }
    if (!status && out->checkpoint && out->random_seed >= 0)
        status = INVALID("--checkpoint and --random-weights exclude each other");
    if (!status && out->fp8_forward_only && !out->fp8)
        status = INVALID("--fp8-forward-only needs --fp8");
    if (!status && command & (BENCH | COMPILE) && out->fp8 && !out->grad)
        status = INVALID("--fp8 needs --grad here, since generation has no FP8");
    if (!status && command == EVAL && out->fp8 && out->chunk_size)
        status =
            INVALID("--fp8 reads each window at once, so give --window instead of --chunk-size");
    return status;
}

void release_arguments(arguments *args) {
    list *lists[] = {&args->prompts, &args->input_files, &args->frozen,         &args->stops,
                     &args->eos_ids, &args->dims,        &args->disabled_passes};
    for (size_t i = 0; i < COUNT(lists); i++) {
        free(lists[i]->texts);
        free(lists[i]->options);
    }
}
