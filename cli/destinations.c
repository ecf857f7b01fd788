/* Keeps the files that a command writes apart from each other, and from those that it reads. */
#include "prompts.h"

#include <dirent.h>
#include <fnmatch.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

typedef struct destination {
    const char *option, *path;
    const char *may_replace; /* The input that it continues. */
} destination;

enum { DESTINATIONS = 4 };

static void list_destinations(const arguments *args, destination out[DESTINATIONS]) {
    out[0] = (destination){"--output", args->output, args->inputs};
    out[1] = (destination){"--save-cache", args->save_cache, args->load_cache};
    out[2] = (destination){"--trace", args->trace};
    out[3] = (destination){"--html", args->html};
}

static bool is_same_node(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

static bool stat_folder_of(const char *path, struct stat *out) {
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", (int)(basename(path) - path), path);
    return stat(folder, out) == 0;
}

/* Also for files that are yet to be made. */
static bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    if (!a || !b)
        return false;
    if (stat(a, &first) == 0 && stat(b, &second) == 0)
        return S_ISREG(first.st_mode) && is_same_node(&first, &second);
    return strcmp(basename(a), basename(b)) == 0 && stat_folder_of(a, &first) &&
           stat_folder_of(b, &second) && is_same_node(&first, &second);
}

static bool is_an_input(const arguments *args, const destination *d) {
    const char *inputs[] = {args->source, args->inputs, args->load_cache, args->batch};
    bool found = false;
    for (size_t i = 0; i < COUNT(inputs); i++)
        found |= inputs[i] != d->may_replace && is_same_file(d->path, inputs[i]);
    for (size_t i = 0; i < args->prompts.count; i++)
        found |=
            names_file(args->prompts.options[i]) && is_same_file(d->path, args->prompts.texts[i]);
    return found;
}

weft_status protect_arguments(cli_job *job) {
    destination all[DESTINATIONS];
    list_destinations(&job->args, all);
    for (const destination *d = all; d < all + DESTINATIONS; d++) {
        bool is_taken = is_an_input(&job->args, d);
        for (const destination *earlier = all; earlier < d; earlier++)
            is_taken |= is_same_file(d->path, earlier->path);
        if (is_taken)
            return MISUSE(job, "%s would overwrite %s, which another argument names", d->option,
                          d->path);
    }
    return job->args.source ? protect_model(job, job->args.source) : WEFT_OK;
}

static bool belongs_to_model(const char *name) {
    static const char *const patterns[] = {"*config.json", "tokenizer.json", "model*.safetensors*"};
    bool found = false;
    for (size_t i = 0; i < COUNT(patterns); i++)
        found |= fnmatch(patterns[i], name, 0) == 0;
    return found;
}

weft_status protect_model(cli_job *job, const char *folder) {
    weft_status status = WEFT_OK;
    destination all[DESTINATIONS];
    list_destinations(&job->args, all);
    DIR *files = opendir(folder);
    if (!files)
        return WEFT_OK;
    for (const struct dirent *file; !status && (file = readdir(files));) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, file->d_name);
        for (const destination *d = all; !status && d < all + DESTINATIONS; d++)
            if (belongs_to_model(file->d_name) && is_same_file(d->path, path))
                status = MISUSE(job, "%s would overwrite %s, which is part of the model", d->option,
                                d->path);
    }
    closedir(files);
    return status;
}
