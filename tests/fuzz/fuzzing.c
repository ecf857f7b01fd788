#include "tests/fuzz/fuzzing.h"

#include "base/arena.h"
#include "base/file.h"
#include "base/random.h"

#include <string.h>

enum { MOST_RANKS = 2, MEMORY_LIMIT = 4 << 20, LONGEST_DICTIONARY = 1 << 20 };

static char *folder;
static weft_arena paths;
static WEFT_ARRAY(const char *) files, words;
static weft_context *contexts[MOST_RANKS];

void broken(const char *file, int line, const char *what) {
    (void)fprintf(stderr, "%s:%d: broken promise: %s\n", file, line, what);
    abort();
}

void check_ok(weft_status status, const char *file, int line) {
    if (status)
        broken(file, line, weft_status_message(status));
}

bool accepted(weft_status status) {
    if (!status)
        return true;
    demand(weft_status_code(status) != WEFT_E_NONE && weft_status_message(status)[0]);
    weft_status_free(status);
    return false;
}

const char *scratch_folder(void) {
    return folder;
}

const char *scratch_file(const char *name) {
    for (size_t i = 0; i < files.count; i++)
        if (strcmp(files.items[i] + strlen(folder) + 1, name) == 0)
            return files.items[i];
    const char *path = weft_arena_format(&paths, "%s/%s", folder, name);
    demand(path);
    demand_ok(WEFT_PUSH(&files, path));
    return path;
}

const char *write_input(const char *name, const void *data, size_t size) {
    const char *path = scratch_file(name);
    demand_ok(weft_file_write(path, data, size));
    return path;
}

weft_context *small_context(int ranks) {
    weft_context_options options = {.size = sizeof options,
                                    .device = "reference",
                                    .cache_dir = folder,
                                    .memory_limit = MEMORY_LIMIT,
                                    .threads = 1,
                                    .ranks = ranks};
    if (!contexts[ranks - 1])
        demand_ok(weft_context_create(&options, &contexts[ranks - 1]));
    return contexts[ranks - 1];
}

const char *dictionary_word(uint64_t *random) {
    return words.count ? words.items[weft_random_bits(random) % words.count] : "";
}

static void read_dictionary(const char *path) {
    static weft_bytes text;
    demand_ok(weft_file_read(path, LONGEST_DICTIONARY, &text));
    char *rest = text.data;
    for (const char *word; (word = strtok_r(rest, "\"\n", &rest));)
        demand_ok(WEFT_PUSH(&words, word));
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libFuzzer declares it so. */
int LLVMFuzzerInitialize(int *count, char ***arguments) {
    static const char flag[] = "-dict=";
    for (int i = 1; i < *count; i++)
        if (strncmp((*arguments)[i], flag, strlen(flag)) == 0)
            read_dictionary((*arguments)[i] + strlen(flag));
    const char *parent = getenv("TMPDIR");
    folder = weft_arena_format(&paths, "%s/weft-fuzz-XXXXXX", parent ? parent : "/tmp");
    demand(folder && mkdtemp(folder));
    return 0;
}
