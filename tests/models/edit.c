#include "tests/models/edit.h"

#include "base/file.h"

#include <dirent.h>

const char *with_double_quotes(const char *text) {
    char *copy = (char *)text_of("%s", text);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return copy;
}

static void merge(json_t *target, json_t *patch) {
    const char *key;
    json_t *value;
    json_object_foreach(patch, key, value) {
        json_t *old = json_object_get(target, key);
        old = json_is_array(old) ? json_array_get(old, 0) : old;
        if (json_is_object(old) && json_is_object(value))
            merge(old, value);
        else if (json_is_string(value) && strcmp(json_string_value(value), "-") == 0)
            json_object_del(target, key);
        else
            json_object_set(target, key, value);
    }
}

void patch_json(const char *path, const char *patch) {
    json_t *json = NULL, *changes = NULL;
    char *text = NULL;
    assert_ok(weft_json_read(path, &json));
    assert_ok(weft_json_parse(with_double_quotes(patch), strlen(patch), &changes));
    merge(json, changes);
    assert_ok(weft_json_format(json, 0, &text));
    require(text);
    assert_ok(weft_file_write(path, text, strlen(text)));
    free(text);
    json_decref(changes);
    json_decref(json);
}

static const char *new_folder(void) {
    static int count;
    const char *folder = scratch_path(text_of("copy%d", count++));
    assert_ok(weft_make_folders(folder));
    return folder;
}

const char *copy_model(const char *fixture, const char *config_patch) {
    const char *from = fixture_path(fixture, "model"), *to = new_folder();
    DIR *folder = opendir(from);
    require(folder);
    for (struct dirent *entry; (entry = readdir(folder));) {
        if (entry->d_name[0] == '.')
            continue;
        weft_bytes bytes = {0};
        assert_ok(weft_file_read(text_of("%s/%s", from, entry->d_name), 1 << 20, &bytes));
        assert_ok(weft_file_write(text_of("%s/%s", to, entry->d_name), bytes.data, bytes.size));
        free(bytes.data);
    }
    closedir(folder);
    patch_json(text_of("%s/config.json", to), config_patch);
    return to;
}

const char *save_description(const char *path, const char *patch) {
    const char *saved = text_of("%s/description.json", new_folder());
    weft_model *model = NULL;
    char *text = NULL;
    assert_ok(weft_model_open(NULL, path, NULL, &model));
    assert_ok(weft_model_describe(model, &text));
    require(text);
    assert_ok(weft_file_write(saved, text, strlen(text)));
    weft_free(text);
    weft_model_destroy(model);
    if (patch)
        patch_json(saved, patch);
    return saved;
}

void replace_tensor(const char *folder, const char *name, const DLTensor *tensor) {
    const char *path = text_of("%s/model.safetensors", folder);
    weft_safetensors *file = open_tensors(path);
    size_t count = 0, kept = 0;
    const weft_tensor *old = weft_safetensors_tensors(file, &count);
    weft_tensor *tensors = calloc(count + 1, sizeof *tensors);
    require(tensors);
    for (size_t i = 0; i < count; i++)
        if (strcmp(old[i].name, name) != 0)
            tensors[kept++] = old[i];
    if (tensor)
        tensors[kept++] = (weft_tensor){name, *tensor};
    assert_ok(weft_safetensors_save(path, tensors, kept));
    free(tensors);
    weft_safetensors_destroy(file);
}

weft_outputs *score_tokens(const char *path, weft_model_options options, int64_t length) {
    test_model opened = open_model_on("reference", 1, path, options);
    int32_t *ids = calloc((size_t)length, sizeof *ids);
    require(ids);
    for (int64_t i = 0; i < length; i++)
        ids[i] = (int32_t)((i * i + 7) % weft_model_vocabulary_size(opened.model));
    weft_tensor input = weft_host_tensor_of("input_ids", WEFT_I32, ids, (int64_t[]){1, length}, 2);
    weft_outputs *outputs = NULL;
    assert_ok(weft_model_run(opened.model, &input, 1, &outputs));
    free(ids);
    close_model(opened);
    return outputs;
}

bool same_logits(const weft_outputs *first, weft_outputs *second) {
    const DLTensor *a = output_of(first, "logits"), *b = output_of(second, "logits");
    size_t bytes = weft_tensor_bytes(a);
    bool same = bytes == weft_tensor_bytes(b) && memcmp(a->data, b->data, bytes) == 0;
    weft_outputs_destroy(second);
    return same;
}

weft_status try_to_open(const char *path) {
    weft_model *model = NULL;
    weft_status status = weft_model_open(NULL, path, NULL, &model);
    assert_true(!status != !model);
    weft_model_destroy(model);
    return status;
}
