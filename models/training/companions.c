/* The files that make a folder of weights a model. */
#include "base/file.h"
#include "base/text.h"
#include "models/training/checkpoint.h"

enum { LARGEST_FILE = 1 << 30 };

static weft_status holds(const char *path, weft_bytes content, bool *out) {
    weft_bytes present = {0};
    WEFT_RETURN_IF(weft_file_read(path, LARGEST_FILE, &present));
    *out = present.size == content.size && memcmp(present.data, content.data, content.size) == 0;
    free(present.data);
    return WEFT_OK;
}

/* Leaves an equal file alone, which it is in every checkpoint but the first. */
static weft_status put(const char *path, weft_bytes content) {
    bool is_same = false;
    weft_status_free(holds(path, content, &is_same));
    if (is_same)
        return WEFT_OK;
    weft_file_writer writer;
    weft_status status = weft_file_begin(path, &writer);
    if (!status)
        (void)fwrite(content.data, 1, content.size, writer.stream);
    return weft_file_finish_durably(&writer, status);
}

/* transformers would round the weights to the config's dtype. The text is edited, since weft
 * reads every number as a real. */
static void append_retyped(weft_text *out, const char *config, weft_dtype dtype) {
    const char *name = dtype == WEFT_F32 ? "float32" : dtype == WEFT_F16 ? "float16" : "bfloat16";
    for (const char *key; (key = strstr(config, "dtype\""));) {
        const char *value = key + strlen("dtype\"");
        value += strspn(value, ": \t\r\n");
        weft_text_append(out, config, (size_t)(value - config));
        config = value;
        if (strncmp(value, "\"bfloat16\"", 10) == 0 || strncmp(value, "\"float16\"", 9) == 0) {
            weft_text_printf(out, "\"%s", name);
            config = strchr(value + 1, '"');
        }
    }
    weft_text_append(out, config, strlen(config));
}

static weft_status make_config(const weft_model *model, weft_bytes *out) {
    weft_status status = WEFT_OK;
    weft_bytes source = {0};
    weft_text text = {0};
    if (model->has_config) {
        WEFT_TRY(weft_file_read(model->path, LARGEST_FILE, &source));
        append_retyped(&text, source.data, model->dtype);
    } else {
        WEFT_TRY(weft_description_format(&model->description, NULL, &source.data));
        weft_text_printf(&text, "%s", source.data);
    }
    out->size = text.count;
    WEFT_TRY(weft_text_take(&text, &out->data));
done:
    free(source.data);
    weft_text_release(&text);
    return status;
}

weft_status weft_check_companions(const weft_model *model, const char *folder) {
    weft_status status = WEFT_OK;
    weft_arena arena = {0};
    weft_bytes config = {0};
    const char *path = weft_arena_format(&arena, "%s/config.json", folder);
    WEFT_REQUIRE(path, WEFT_E_MEMORY, "out of memory");
    WEFT_TRY(make_config(model, &config));
    bool is_there = false, is_same = false;
    WEFT_TRY(weft_file_exists(path, &is_there));
    WEFT_TRY(is_there ? holds(path, config, &is_same) : WEFT_OK);
    WEFT_REQUIRE(!is_there || is_same, WEFT_E_INVALID,
                 "%s would be overwritten: choose another folder", path);
done:
    free(config.data);
    weft_arena_release(&arena);
    return status;
}

/* Does nothing if there is no such file. */
static weft_status copy(const char *from, const char *to) {
    bool is_there = false;
    weft_bytes content = {0};
    WEFT_RETURN_IF(from && to ? weft_file_exists(from, &is_there) : weft_out_of_memory());
    if (!is_there)
        return WEFT_OK;
    WEFT_RETURN_IF(weft_file_read(from, LARGEST_FILE, &content));
    weft_status status = put(to, content);
    free(content.data);
    return status;
}

weft_status weft_save_companions(const weft_model *model, const char *folder) {
    static const char *const tokenizer_files[] = {"tokenizer.json",
                                                  "tokenizer_config.json",
                                                  "special_tokens_map.json",
                                                  "added_tokens.json",
                                                  "chat_template.jinja",
                                                  "tokenizer.model",
                                                  "vocab.json",
                                                  "merges.txt"};
    weft_status status = WEFT_OK;
    weft_arena arena = {0};
    weft_bytes config = {0};
    const char *path = weft_arena_format(&arena, "%s/config.json", folder);
    WEFT_REQUIRE(path, WEFT_E_MEMORY, "out of memory");
    WEFT_TRY(make_config(model, &config));
    WEFT_TRY(put(path, config));
    WEFT_TRY(copy(model->generation_path,
                  weft_arena_format(&arena, "%s/generation_config.json", folder)));
    for (size_t i = 0; i < WEFT_COUNT(tokenizer_files); i++)
        WEFT_TRY(copy(weft_arena_format(&arena, "%s/%s", model->folder, tokenizer_files[i]),
                      weft_arena_format(&arena, "%s/%s", folder, tokenizer_files[i])));
done:
    free(config.data);
    weft_arena_release(&arena);
    return status;
}
