#include "prompts.h"

#include "base/limits.h"
#include "base/signature.h"
#include "id_list.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

/* It stops once it is past the limit. */
static weft_status read_stream(FILE *stream, prompt *p) {
    for (size_t capacity = 4096;; capacity *= 2) {
        char *larger = realloc(p->text, capacity);
        if (!larger)
            return out_of_memory();
        p->text = larger;
        p->size += fread(p->text + p->size, 1, capacity - p->size, stream);
        if (ferror(stream))
            return weft_status_new(WEFT_E_IO, "cannot read: %s", strerror(errno));
        if (feof(stream) || p->size > WEFT_MAX_TEXT_BYTES)
            return WEFT_OK;
    }
}

/* A launcher gives standard input to rank 0 alone. */
static weft_status read_standard_input(const cli_job *job, prompt *p) {
    weft_status status = WEFT_OK;
    bool reads = weft_world_rank(job->world) == 0;
    if (reads)
        TRY(read_stream(stdin, p));
    TRY(weft_world_broadcast(job->world, &p->size, sizeof p->size));
    if (!reads)
        ALLOCATE(p->text, p->size);
    TRY(weft_world_broadcast(job->world, p->text, p->size));
done:
    return status;
}

static weft_status read_path(const char *path, prompt *p) {
    FILE *stream = fopen(path, "rb");
    if (!stream)
        return weft_status_new(WEFT_E_NOT_FOUND, "cannot open: %s", strerror(errno));
    weft_status status = read_stream(stream, p);
    fclose(stream);
    return status;
}

/* A prompt may be HTML, but a failed download should not be scored unnoticed. */
static void warn_of_web_page(const prompt *p) {
    weft_status news = weft_check_signature(p->text, p->size, WEFT_CONTENT_FORMAT);
    if (news && !weft_is_named_as_markup(p->origin))
        say("warning: %s: %s", p->origin, weft_status_message(news));
    weft_status_free(news);
}

/* It is taken as it is, line ends and all, except that a byte-order mark is no part of it. There
 * is room for one more byte. */
static weft_status read_text_file(const cli_job *job, const char *path, weft_content content,
                                  prompt *p) {
    weft_status status = WEFT_OK;
    bool is_stdin = strcmp(path, "-") == 0;
    p->origin = is_stdin ? "standard input" : path;
    TRY(is_stdin ? read_standard_input(job, p) : read_path(path, p));
    TRY(weft_check_signature(p->text, p->size, content));
    if (p->size > WEFT_MAX_TEXT_BYTES)
        return weft_status_new(WEFT_E_RANGE, "larger than the limit of %d MiB for a prompt",
                               WEFT_MAX_TEXT_BYTES >> 20);
    warn_of_web_page(p);
    size_t mark = weft_byte_order_mark(p->text, p->size);
    p->size -= mark;
    memmove(p->text, p->text + mark, p->size);
done:
    return status;
}

static weft_status read_ids_file(const cli_job *job, const char *path, prompt *p) {
    weft_status status = read_text_file(job, path, WEFT_CONTENT_FORMAT, p);
    if (!status) {
        p->text[p->size] = '\0';
        status = parse_ids(p->text, p->size, &p->ids, &p->count);
    }
    free(p->text);
    p->text = NULL;
    return status;
}

bool names_file(const char *option) {
    return strstr(option, "-file") || strcmp(option, "--text") == 0;
}

static weft_status read_prompt(cli_job *job, const char *option, const char *text, prompt *p) {
    bool is_ids = strstr(option, "-ids");
    p->origin = option;
    if (names_file(option))
        return is_ids ? read_ids_file(job, text, p)
                      : read_text_file(job, text, WEFT_CONTENT_PROSE, p);
    if (is_ids) {
        weft_status status = parse_ids(text, strlen(text), &p->ids, &p->count);
        job->misused = weft_status_code(status) == WEFT_E_INVALID;
        return status;
    }
    p->size = strlen(text);
    p->text = strdup(text);
    return p->text ? WEFT_OK : out_of_memory();
}

weft_status read_prompts(cli_job *job, const list *given, prompts *out) {
    weft_status status = WEFT_OK;
    ALLOCATE(out->items, given->count);
    for (size_t i = 0; i < given->count; i++) {
        prompt *p = &out->items[out->count++];
        status = read_prompt(job, given->options[i], given->texts[i], p);
        TRY(weft_status_wrap(status, "%s", p->origin));
        out->has_text |= p->text != NULL;
    }
done:
    return status;
}

weft_encode_options encode_options(const cli_job *job, weft_start_token fallback) {
    static const char *const names[] = {
        [WEFT_START_ALWAYS] = "always", [WEFT_START_AUTO] = "auto", [WEFT_START_NEVER] = "never"};
    weft_encode_options options = {.size = sizeof options,
                                   .start_token = fallback,
                                   .special_as_text = job->args.special_as_text};
    for (size_t i = 0; job->args.start_token && i < COUNT(names); i++)
        if (strcmp(job->args.start_token, names[i]) == 0)
            options.start_token = (weft_start_token)i;
    return options;
}

weft_status encode_prompts(prompts *all, const weft_tokenizer *tokenizer,
                           weft_encode_options options) {
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < all->count && !status; i++) {
        prompt *p = &all->items[i];
        if (p->text)
            status = weft_status_wrap(
                weft_tokenizer_encode(tokenizer, p->text, p->size, &options, &p->ids, &p->count),
                "%s", p->origin);
    }
    return status;
}

void release_prompts(prompts *all) {
    for (size_t i = 0; i < all->count; i++) {
        prompt *p = &all->items[i];
        if (p->text)
            weft_free(p->ids);
        else
            free(p->ids);
        free(p->text);
    }
    free(all->items);
}

weft_status tokens_of(const prompts *all, weft_tokens **out) {
    weft_status status = WEFT_OK;
    ALLOCATE(*out, all->count);
    for (size_t i = 0; i < all->count; i++) {
        const prompt *p = &all->items[i];
        bool may_be_empty = strcmp(p->origin, "--eos-ids") == 0;
        TRY(p->count || may_be_empty ? WEFT_OK : INVALID("%s: the prompt is empty", p->origin));
        (*out)[i] = (weft_tokens){p->ids, p->count};
    }
done:
    return status;
}

/* Whether weft_tokenizer_load takes this path as it is. */
static bool leads_to_tokenizer(const char *path) {
    struct stat info;
    return (stat(path, &info) == 0 && S_ISDIR(info.st_mode)) || strstr(basename(path), "tokenizer");
}

weft_status load_tokenizer(const cli_job *job, weft_tokenizer **out) {
    weft_status status = WEFT_OK;
    weft_model *described = NULL;
    const char *path = job->args.checkpoint ? job->args.checkpoint : job->path;
    if (!job->args.checkpoint && !leads_to_tokenizer(path)) {
        TRY(weft_model_open(NULL, path, NULL, &described));
        path = weft_model_folder(described);
    }
    TRY(weft_tokenizer_load(path, out));
done:
    weft_model_destroy(described);
    return status;
}
