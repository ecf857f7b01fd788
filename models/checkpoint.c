#include "models/checkpoint.h"

#include "base/file.h"
#include "base/json.h"
#include "base/table.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

static const char single_name[] = "model.safetensors";
static const char index_name[] = "model.safetensors.index.json";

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

/* A dangling link counts, so that opening it names it. */
static bool has_entry(int folder, const char *name) {
    struct stat info;
    return fstatat(folder, name, &info, AT_SYMLINK_NOFOLLOW) == 0;
}

weft_status weft_checkpoint_probe(const char *folder) {
    int descriptor = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return weft_file_error(folder, "open the checkpoint's folder");
    bool found = has_entry(descriptor, single_name) || has_entry(descriptor, index_name);
    bool pickled = has_entry(descriptor, "pytorch_model.bin") ||
                   has_entry(descriptor, "pytorch_model.bin.index.json");
    close(descriptor);
    WEFT_EXPECT(found, WEFT_E_NOT_FOUND, "%s has neither %s nor %s: %s", folder, single_name,
                index_name,
                pickled ? "convert its pytorch_model.bin to safetensors"
                        : "name a checkpoint, or ask for random weights");
    return WEFT_OK;
}

static weft_status add_shard(weft_checkpoint *checkpoint, const char *folder, const char *name) {
    const char *path = weft_arena_format(&checkpoint->arena, "%s/%s", folder, name);
    if (!path)
        return weft_out_of_memory();
    WEFT_RETURN_IF(WEFT_PUSH(&checkpoint->shards, (shard){path, NULL}));
    return weft_safetensors_open(path,
                                 &checkpoint->shards.items[checkpoint->shards.count - 1].file);
}

static weft_status open_shards(weft_checkpoint *checkpoint, const char *folder) {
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
    const char *single = weft_arena_format(&checkpoint->arena, "%s/%s", folder, single_name);
    const char *index = weft_arena_format(&checkpoint->arena, "%s/%s", folder, index_name);
    WEFT_REQUIRE(single && index, WEFT_E_MEMORY, "out of memory");
    if (has_entry(AT_FDCWD, single)) {
        WEFT_TRY(add_shard(checkpoint, folder, single_name));
    } else {
        checkpoint->index_path = index;
        WEFT_TRY(open_shards(checkpoint, folder));
    }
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
