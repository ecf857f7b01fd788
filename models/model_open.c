/* Tells what a path holds, and makes a model of it. */
#include "base/dtype.h"
#include "base/file.h"
#include "base/fp8_recipes.h"
#include "models/architectures/translation.h"
#include "models/model.h"
#include "models/tokenizer/scan.h"
#include "models/unused.h"
#include "runtime/consensus.h"

#include <libgen.h>
#include <sys/stat.h>

#define GRAPH_MARK "weft-graph/"

enum { LARGE_FILE_BYTES = 1 << 20 }; /* Far above any real config or description. */

static bool starts_with(const char *text, const char *prefix) {
    return text && strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Tells a folder from a file that may hold JSON, and refuses anything else. */
static weft_status classify(const char *path, struct stat *info, bool *is_folder) {
    if (stat(path, info) != 0)
        return weft_file_error(path, "open");
    *is_folder = S_ISDIR(info->st_mode);
    WEFT_EXPECT(*is_folder || S_ISREG(info->st_mode), WEFT_E_INVALID,
                "%s: neither a folder nor a regular file", path);
    const char *extension = strrchr(path, '.');
    WEFT_EXPECT(*is_folder || !extension || strcmp(extension, ".safetensors") != 0, WEFT_E_INVALID,
                "%s: tensors alone are no model; name the folder that has its config.json", path);
    return WEFT_OK;
}

typedef enum file_kind { GRAPH, DESCRIPTION, CONFIG } file_kind;

/* One of weft's formats decides. Without any mark, the likelier reading gives the better error. */
static file_kind kind_of(const json_t *json) {
    const char *format = json_string_value(json_object_get(json, "format"));
    if (starts_with(format, GRAPH_MARK))
        return GRAPH;
    if (starts_with(format, "weft-model/"))
        return DESCRIPTION;
    if (json_object_get(json, "model_type"))
        return CONFIG;
    if (json_object_get(json, "nodes") || json_object_get(json, "inputs"))
        return GRAPH;
    bool seems_described = json_object_get(json, "format") || json_object_get(json, "layers");
    return seems_described ? DESCRIPTION : CONFIG;
}

/* The first test of kind_of, without a parse. It spares a large graph being parsed twice. */
static weft_status find_graph_mark(const char *path, bool *found) {
    static const char mark[] = "\"" GRAPH_MARK;
    weft_bytes file = {0};
    WEFT_RETURN_IF(weft_json_read_text(path, &file));
    weft_slice format = weft_scan_member((weft_slice){file.data, file.size}, "format");
    *found = weft_starts_with(format, (weft_slice){mark, strlen(mark)});
    free(file.data);
    return WEFT_OK;
}

weft_status weft_model_probe(const char *path, bool *out) {
    WEFT_NEED(path && out);
    struct stat info;
    WEFT_RETURN_IF(classify(path, &info, out));
    bool is_marked = false;
    if (!*out && info.st_size > LARGE_FILE_BYTES)
        WEFT_RETURN_IF(find_graph_mark(path, &is_marked));
    if (*out || is_marked)
        return WEFT_OK;
    json_t *json = NULL;
    WEFT_RETURN_IF(weft_json_read(path, &json));
    *out = kind_of(json) != GRAPH;
    json_decref(json);
    return WEFT_OK;
}

/* `name` as seen from `folder`, or null when memory runs out. */
static const char *path_in(weft_arena *arena, const char *folder, const char *name) {
    if (name[0] == '/')
        return weft_arena_format(arena, "%s", name);
    size_t length = strlen(folder);
    return weft_arena_format(arena, "%s%s%s", folder,
                             length && folder[length - 1] == '/' ? "" : "/", name);
}

/* Sets the model's path, and its folder to the one that holds that. A link to the file is not
 * followed, because the hub's cache links each file of a folder to somewhere else. */
static weft_status locate(weft_model *model, const char *path) {
    WEFT_RETURN_IF(classify(path, &(struct stat){0}, &model->names_folder));
    model->path = model->names_folder ? path_in(&model->arena, path, "config.json")
                                      : weft_arena_format(&model->arena, "%s", path);
    char *copy = model->path ? weft_arena_format(&model->arena, "%s", model->path) : NULL;
    if (!copy)
        return weft_out_of_memory();
    model->folder = dirname(copy);
    bool is_there = true;
    WEFT_RETURN_IF(model->names_folder ? weft_file_exists(model->path, &is_there) : WEFT_OK);
    if (is_there)
        return WEFT_OK;
    return weft_status_wrap(weft_checkpoint_explain_foreign(path), "%s has no config.json", path);
}

/* Moves the model's folder to `named`, if given, and opens the weights there. Their absence is an
 * error only once they are needed. */
static weft_status open_checkpoint(weft_model *model, const char *named) {
    if (named) {
        model->folder = weft_arena_format(&model->arena, "%s", named);
        model->names_folder = true;
        if (!model->folder)
            return weft_out_of_memory();
    }
    if (model->random_weights)
        return WEFT_OK;
    weft_status absence = weft_checkpoint_probe(model->folder);
    if (weft_status_code(absence) == WEFT_E_NOT_FOUND) {
        model->no_weights = absence;
        return WEFT_OK;
    }
    WEFT_RETURN_IF(absence);
    model->names_folder = true;
    return weft_checkpoint_open(model->folder, &model->checkpoint);
}

/* Reads the file that may lie in `folder`. Its end tokens go into `description`, if there is one.
 */
static weft_status read_generation_config(weft_model *model, const char *folder,
                                          json_t *description) {
    weft_status status = WEFT_OK;
    json_t *json = NULL;
    const char *path = model->generation_path =
        path_in(&model->arena, folder, "generation_config.json");
    WEFT_REQUIRE(path, WEFT_E_MEMORY, "out of memory");
    bool is_there = false;
    WEFT_TRY(weft_file_exists(path, &is_there));
    if (!is_there)
        goto done;
    WEFT_TRY(weft_json_read(path, &json));
    WEFT_TRY_IN(weft_read_generation_config(json, &model->generation), "%s", path);
    if (description)
        WEFT_TRY_IN(weft_translate_eos(json, description), "%s", path);
done:
    json_decref(json);
    return status;
}

static bool may_leave_its_folder(const char *path) {
    if (path[0] == '/')
        return true;
    for (size_t size; *path; path += size + (path[size] == '/')) {
        size = strcspn(path, "/");
        if (size == 2 && starts_with(path, ".."))
            return true;
    }
    return false;
}

static weft_status read_description(weft_model *model, json_t *json, const char *checkpoint) {
    WEFT_RETURN_IF(
        weft_status_wrap(weft_description_read(json, &model->description), "%s", model->path));
    if (!checkpoint && model->description.checkpoint) {
        /* Whoever names a folder, as for a download, has not chosen what its config.json says. */
        WEFT_EXPECT(!model->names_folder || !may_leave_its_folder(model->description.checkpoint),
                    WEFT_E_INVALID,
                    "%s: its checkpoint \"%s\" is outside the model's folder; to allow that, name "
                    "this file instead of the folder",
                    model->path, model->description.checkpoint);
        checkpoint = path_in(&model->arena, model->folder, model->description.checkpoint);
        if (!checkpoint)
            return weft_out_of_memory();
    }
    WEFT_RETURN_IF(open_checkpoint(model, checkpoint));
    return read_generation_config(model, model->folder, NULL);
}

static weft_status read_config(weft_model *model, const json_t *config, const char *checkpoint) {
    weft_status status = WEFT_OK;
    json_t *description = NULL;
    const char *own_folder = model->folder;
    model->has_config = true;
    /* A model that weft cannot run is the more useful news than a fault in its weights. */
    weft_status opened = open_checkpoint(model, checkpoint);
    status = weft_translate_config(config, model->checkpoint, &description);
    WEFT_TRY(weft_status_first(weft_status_wrap(status, "%s", model->path), opened));
    WEFT_TRY_IN(weft_read_pad_id(config, &model->generation), "%s", model->path);
    WEFT_TRY(read_generation_config(model, own_folder, description));
    WEFT_TRY_IN(weft_description_read(description, &model->description), "%s", model->path);
done:
    json_decref(description);
    return status;
}

/* Building one graph visits every tensor, and so checks them all. */
weft_status weft_model_fill_catalog(weft_model *model) {
    model->catalog.checkpoint = model->checkpoint;
    model->catalog.storage = model->description.storage;
    model->catalog.quantisation = model->description.quantisation;
    if (model->context && weft_context_ranks(model->context) > 1) {
        const weft_context_options *settings = weft_context_settings(model->context);
        model->catalog.shares_experts = settings->expert_parallel;
        model->catalog.shares_vocabulary = settings->vocab_parallel;
        model->catalog.shares_matrices = settings->shard_weights;
    }
    weft_graph_form form = {.purpose = WEFT_FOR_SCORING, .dtype = model->dtype, .batch = 1};
    weft_graph *graph = NULL;
    WEFT_RETURN_IF(weft_build_model(&model->description, &model->catalog, &form, &graph));
    weft_graph_destroy(graph);
    return weft_check_unused(&model->description, &model->catalog);
}

static weft_status choose_fp8(weft_description *description, const weft_model_options *options) {
    static const char *const recipes[] = {WEFT_FP8_RECIPE_NAMES};
    if (!options->fp8) {
        WEFT_EXPECT(!options->fp8_forward_only, WEFT_E_INVALID,
                    "an FP8 forward pass needs a recipe");
        return WEFT_OK;
    }
    for (size_t i = 0; i < WEFT_COUNT(recipes); i++)
        description->fp8 = strcmp(options->fp8, recipes[i]) == 0 ? recipes[i] : description->fp8;
    WEFT_EXPECT(description->fp8, WEFT_E_INVALID,
                "the FP8 recipe must be current, delayed or mxfp8, not \"%s\"", options->fp8);
    description->fp8_forward_only = options->fp8_forward_only;
    WEFT_EXPECT(weft_dense_layers(description), WEFT_E_UNSUPPORTED,
                "FP8 is for dense attention, and every layer here has an indexer");
    return WEFT_OK;
}

static weft_dtype default_dtype(const weft_context *context) {
    return context && strcmp(weft_context_device(context), "cuda") == 0 ? WEFT_BF16 : WEFT_F32;
}

weft_status weft_model_open(weft_context *context, const char *path,
                            const weft_model_options *options, weft_model **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(path);
    weft_status status = WEFT_OK;
    weft_model_options chosen = {0};
    weft_model *model = NULL;
    json_t *json = NULL;
    WEFT_TRY(weft_options_read(&chosen, sizeof chosen, options));
    WEFT_ALLOC(model, 1);
    model->context = context;
    model->dtype = chosen.dtype ? chosen.dtype : default_dtype(context);
    model->random_weights = chosen.random_weights;
    model->seed = chosen.seed;
    model->generation = weft_default_generation_config();
    WEFT_REQUIRE(weft_is_float(model->dtype), WEFT_E_INVALID,
                 "a model's dtype must be f32, f16 or bf16, not %s", weft_dtype_name(model->dtype));
    if (chosen.checkpoint && !chosen.random_weights)
        WEFT_TRY(weft_checkpoint_probe(chosen.checkpoint));
    WEFT_TRY(locate(model, path));
    WEFT_TRY(weft_json_read(model->path, &json));
    file_kind kind = kind_of(json);
    WEFT_REQUIRE(kind != GRAPH, WEFT_E_INVALID, "%s: this is a graph, not a model", model->path);
    WEFT_TRY(kind == DESCRIPTION ? read_description(model, json, chosen.checkpoint)
                                 : read_config(model, json, chosen.checkpoint));
    WEFT_TRY(choose_fp8(&model->description, &chosen));
    WEFT_TRY_IN(weft_model_fill_catalog(model), "%s%s", model->path,
                model->checkpoint ? " does not match its weights" : "");
    *out = model;
    model = NULL;
done:
    json_decref(json);
    weft_model_destroy(model);
    return status;
}

void weft_model_destroy(weft_model *model) {
    if (!model)
        return;
    weft_weights_destroy(model->weights);
    weft_catalog_release(&model->catalog);
    weft_description_release(&model->description);
    weft_checkpoint_close(model->checkpoint);
    weft_status_free(model->no_weights);
    weft_arena_release(&model->arena);
    free(model);
}
