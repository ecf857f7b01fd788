#include "models/data/shuffle_index.h"

#include "models/data/draft.h"
#include "runtime/consensus.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define SUFFIX ".shuffle"

/* Of other seeds, lengths and data. Runs on other machines may still be using some. */
enum { MOST_OTHERS = 16 };

typedef struct file_header {
    char magic[8];
    uint64_t version, key, epoch, checksum;
} file_header;

static file_header header_for(const weft_order_rule *rule, int64_t epoch, const void *words) {
    return (file_header){{'W', 'E', 'F', 'T', 'S', 'H', 'U', 'F'},
                         1,
                         weft_order_key(rule),
                         (uint64_t)epoch,
                         XXH3_64bits(words, weft_order_words(rule) * sizeof(int64_t))};
}

/* Replaces the index with the file, if that is there and whole. */
static bool adopt_file(const char *path, const weft_order_rule *rule, weft_shuffle_index *index) {
    weft_mapping file = {0};
    weft_status_free(weft_map_path(path, &file));
    if (file.size == sizeof(file_header) + weft_order_words(rule) * sizeof(int64_t)) {
        const int64_t *words = (const int64_t *)(file.data + sizeof(file_header));
        file_header due = header_for(rule, index->epoch, words);
        if (memcmp(file.data, &due, sizeof due) == 0) {
            free(index->memory);
            *index = (weft_shuffle_index){.words = words, .file = file, .epoch = index->epoch};
            return true;
        }
    }
    weft_unmap(&file);
    return false;
}

static weft_status build(const weft_order_rule *rule, weft_shuffle_index *index) {
    if (!(index->memory = weft_zeroed(weft_order_words(rule), sizeof *index->memory)))
        return weft_out_of_memory();
    weft_order_build(rule, index->epoch, index->memory);
    index->words = index->memory;
    return WEFT_OK;
}

static weft_status save(const char *path, const weft_order_rule *rule,
                        const weft_shuffle_index *index) {
    weft_status status = WEFT_OK;
    weft_draft draft = {0};
    file_header header = header_for(rule, index->epoch, index->words);
    WEFT_TRY(weft_draft_begin(path, &draft));
    WEFT_TRY(weft_draft_write(&draft, &header, sizeof header));
    WEFT_TRY(weft_draft_write(&draft, index->words, weft_order_words(rule) * sizeof(int64_t)));
    WEFT_TRY(weft_draft_ready(&draft));
    WEFT_TRY(weft_draft_publish(&draft));
done:
    weft_draft_release(&draft);
    return status;
}

/* Whether a file is called NAME.KEY-EPOCH.shuffle. */
static bool parse_name(const char *file, const char *name, uint64_t *key, int64_t *epoch) {
    size_t size = strlen(name);
    if (strncmp(file, name, size) != 0 || file[size] != '.')
        return false;
    char *end = NULL;
    *key = strtoull(file + size + 1, &end, 16);
    if (end != file + size + 17 || *end != '-')
        return false;
    *epoch = strtoll(end + 1, &end, 10);
    return strcmp(end, SUFFIX) == 0;
}

/* Keeps the last epoch, which a slower process may still be reading. Returns whether it removed
 * another rule's file, after which there may be more to remove. */
static bool remove_old_files(const weft_order_rule *rule, int64_t epoch) {
    DIR *folder = opendir(rule->dataset->paths.folder);
    if (!folder)
        return false;
    char oldest[NAME_MAX + 1] = "";
    time_t oldest_time = 0;
    int others = 0, at = dirfd(folder);
    for (const struct dirent *entry; at >= 0 && (entry = readdir(folder));) {
        uint64_t key = 0;
        int64_t own_epoch = 0;
        struct stat info;
        if (!parse_name(entry->d_name, rule->dataset->paths.name, &key, &own_epoch))
            continue;
        if (key == weft_order_key(rule)) {
            if (own_epoch != epoch && own_epoch != epoch - 1)
                unlinkat(at, entry->d_name, 0);
        } else if (fstatat(at, entry->d_name, &info, 0) == 0 &&
                   (others++ == 0 || info.st_mtime < oldest_time)) {
            oldest_time = info.st_mtime;
            snprintf(oldest, sizeof oldest, "%s", entry->d_name);
        }
    }
    bool removed = others > MOST_OTHERS && unlinkat(at, oldest, 0) == 0;
    closedir(folder);
    return removed;
}

/* The file only saves time and memory, so a failure to write it is no error. */
static weft_status provide(const char *path, const weft_order_rule *rule,
                           weft_shuffle_index *index) {
    if (adopt_file(path, rule, index))
        return WEFT_OK;
    WEFT_RETURN_IF(build(rule, index));
    while (remove_old_files(rule, index->epoch))
        continue;
    weft_status_free(save(path, rule, index));
    adopt_file(path, rule, index);
    return WEFT_OK;
}

weft_status weft_shuffle_index_load(weft_context *context, const weft_order_rule *rule,
                                    int64_t epoch, weft_shuffle_index *index) {
    weft_shuffle_index_release(index);
    index->epoch = epoch;
    if (rule->in_order)
        return build(rule, index);
    char path[PATH_MAX + 64];
    snprintf(path, sizeof path, "%s.%016" PRIx64 "-%" PRId64 SUFFIX, rule->dataset->paths.prefix,
             weft_order_key(rule), epoch);
    weft_status status = WEFT_OK;
    if (!context || weft_context_is_first(context))
        status = provide(path, rule, index);
    if (context)
        status = weft_follow_first_rank(context, "a shuffle index", status, NULL, 0);
    if (!status && !index->words && !adopt_file(path, rule, index))
        status = build(rule, index);
    if (status) /* So that all processes meet again if they try again. */
        weft_shuffle_index_release(index);
    return status;
}

void weft_shuffle_index_release(weft_shuffle_index *index) {
    weft_unmap(&index->file);
    free(index->memory);
    *index = (weft_shuffle_index){0};
}
