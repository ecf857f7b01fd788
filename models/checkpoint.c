#include "models/checkpoint.h"

#include "base/file.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/signature.h"
#include "base/table.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <unistd.h>

typedef struct shard {
    const char *path;
    weft_safetensors *file;
} shard;

struct weft_checkpoint {
    WEFT_ARRAY(shard) shards;
    const char *index_path; /* Null for a single file. */
    weft_table shard_of_tensor;
    weft_arena arena;
};

static weft_status has_file(const char *folder, const char *name, bool *out) {
    weft_arena arena = {0};
    const char *path = weft_arena_format(&arena, "%s/%s", folder, name);
    weft_status status = path ? weft_file_exists(path, out) : weft_out_of_memory();
    weft_arena_release(&arena);
    return status;
}

static bool is_foreign_checkpoint(const char *name) {
    static const char *const patterns[] = {"pytorch_model*.bin", "*.pt", "*.pth", "*.ckpt",
                                           "*.gguf"};
    for (size_t i = 0; i < WEFT_COUNT(patterns); i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

weft_status weft_checkpoint_explain_foreign(const char *folder) {
    weft_status status = WEFT_OK;
    DIR *listing = opendir(folder);
    if (!listing)
        return WEFT_OK;
    for (const struct dirent *entry; !status && (entry = readdir(listing));) {
        if (!is_foreign_checkpoint(entry->d_name))
            continue;
        status = WEFT_FAIL(WEFT_E_NOT_FOUND, "its %s is %s", entry->d_name,
                           strstr(entry->d_name, ".gguf") ? WEFT_GGUF_NEWS : WEFT_PICKLE_NEWS);
    }
    closedir(listing);
    return status;
}

weft_status weft_checkpoint_probe(const char *folder) {
    WEFT_RETURN_IF(weft_file_check_signature(folder));
    int descriptor = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return weft_file_error(folder, "open the checkpoint's folder");
    close(descriptor);
    bool found = false;
    WEFT_RETURN_IF(has_file(folder, WEFT_WEIGHTS_FILE, &found));
    if (!found)
        WEFT_RETURN_IF(has_file(folder, WEFT_SHARD_INDEX_FILE, &found));
    if (found)
        return WEFT_OK;
    weft_status advice = weft_checkpoint_explain_foreign(folder);
    if (!advice)
        advice = WEFT_FAIL(WEFT_E_NOT_FOUND, "name a checkpoint, or ask for random weights");
    return weft_status_wrap(advice, "%s has neither %s nor %s", folder, WEFT_WEIGHTS_FILE,
                            WEFT_SHARD_INDEX_FILE);
}

static weft_status add_shard(weft_checkpoint *checkpoint, const char *folder, const char *name) {
    const char *path = weft_arena_format(&checkpoint->arena, "%s/%s", folder, name);
    return path ? WEFT_PUSH(&checkpoint->shards, (shard){path, NULL}) : weft_out_of_memory();
}

static weft_status open_shards(weft_checkpoint *checkpoint, const char *folder) {
    for (size_t i = 0, total = 0; i < checkpoint->shards.count; i++) {
        shard *next = &checkpoint->shards.items[i];
        WEFT_RETURN_IF(weft_safetensors_open(next->path, &next->file));
        size_t count = 0;
        weft_safetensors_tensors(next->file, &count);
        total += count;
        WEFT_EXPECT(total <= WEFT_MAX_TENSORS, WEFT_E_RANGE,
                    "%s has more than the limit of %d tensors", folder, WEFT_MAX_TENSORS);
    }
    return WEFT_OK;
}

static weft_status read_index(weft_checkpoint *checkpoint, const char *folder) {
    weft_status status = WEFT_OK;
    const char *path = checkpoint->index_path, *tensor;
    weft_table shard_of_file = {0};
    json_t *index = NULL, *map = NULL, *value;
    WEFT_TRY(weft_json_read(path, &index));
    WEFT_TRY_IN(weft_json_object(index, "weight_map", WEFT_REQUIRED, &map), "%s", path);
    json_object_foreach(map, tensor, value) {
        const char *name = json_string_value(value);
        WEFT_REQUIRE(name && name[0] && !strchr(name, '/'), WEFT_E_INVALID,
                     "%s: weight_map: \"%s\" must name a file in the same folder", path, tensor);
        int64_t number = weft_table_get_name(&shard_of_file, name);
        if (number < 0) {
            number = (int64_t)checkpoint->shards.count;
            WEFT_REQUIRE(number < WEFT_MAX_SHARDS, WEFT_E_RANGE,
                         "%s: weight_map names more than the limit of %d files", path,
                         WEFT_MAX_SHARDS);
            WEFT_TRY(add_shard(checkpoint, folder, name));
            WEFT_TRY(weft_table_put_name(&shard_of_file, name, number));
        }
        WEFT_TRY(weft_table_put_name(&checkpoint->shard_of_tensor, tensor, number));
    }
done:
    weft_table_release(&shard_of_file);
    json_decref(index);
    return status;
}

weft_status weft_checkpoint_open(const char *folder, weft_checkpoint **out) {
    weft_status status = WEFT_OK;
    weft_checkpoint *checkpoint = NULL;
    WEFT_ALLOC(checkpoint, 1);
    const char *index =
        weft_arena_format(&checkpoint->arena, "%s/%s", folder, WEFT_SHARD_INDEX_FILE);
    WEFT_REQUIRE(index, WEFT_E_MEMORY, "out of memory");
    bool is_single = false;
    WEFT_TRY(has_file(folder, WEFT_WEIGHTS_FILE, &is_single));
    if (is_single) {
        WEFT_TRY(add_shard(checkpoint, folder, WEFT_WEIGHTS_FILE));
    } else {
        checkpoint->index_path = index;
        WEFT_TRY(read_index(checkpoint, folder));
    }
    WEFT_TRY(open_shards(checkpoint, folder));
    *out = checkpoint;
    checkpoint = NULL;
done:
    weft_checkpoint_close(checkpoint);
    return status;
}

void weft_checkpoint_close(weft_checkpoint *checkpoint) {
    if (!checkpoint)
        return;
    for (size_t i = 0; i < checkpoint->shards.count; i++)
        weft_safetensors_destroy(checkpoint->shards.items[i].file);
    free(checkpoint->shards.items);
    weft_table_release(&checkpoint->shard_of_tensor);
    weft_arena_release(&checkpoint->arena);
    free(checkpoint);
}

const DLTensor *weft_checkpoint_find(const weft_checkpoint *checkpoint, const char *name,
                                     const char **file) {
    if (!checkpoint)
        return NULL;
    int64_t number =
        checkpoint->index_path ? weft_table_get_name(&checkpoint->shard_of_tensor, name) : 0;
    const shard *holder = number < 0 ? NULL : &checkpoint->shards.items[number];
    if (file)
        *file = holder ? holder->path : checkpoint->index_path;
    const weft_tensor *found = holder ? weft_safetensors_find(holder->file, name) : NULL;
    return found ? &found->tensor : NULL;
}

const weft_safetensors *weft_checkpoint_shard(const weft_checkpoint *checkpoint, size_t index) {
    return checkpoint && index < checkpoint->shards.count ? checkpoint->shards.items[index].file
                                                          : NULL;
}
