/* Checks a folder's checkpoint against the trainer, and only then loads it. */
#include "base/file.h"
#include "models/host_tensor.h"
#include "models/safetensors_stream.h"
#include "models/training/checkpoint.h"
#include "models/training/histories.h"
#include "models/training/tensors.h"
#include "runtime/consensus.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

weft_seed_text weft_drawn_weights(const weft_model *model) {
    weft_seed_text seed = {""};
    if (model->random_weights)
        (void)snprintf(seed.text, sizeof seed.text, "%" PRIu64, model->seed);
    return seed;
}

static weft_status read_progress(const json_t *json, const char *data_id,
                                 weft_training_progress *out) {
    const char *format = "", *data = "";
    WEFT_RETURN_IF(weft_json_string(json, "format", WEFT_REQUIRED, &format));
    WEFT_EXPECT(strcmp(format, WEFT_TRAINING_FORMAT) == 0, WEFT_E_UNSUPPORTED,
                "its format is \"%s\", but this weft reads " WEFT_TRAINING_FORMAT, format);
    WEFT_RETURN_IF(weft_json_int(json, "steps", WEFT_REQUIRED, &out->steps));
    WEFT_RETURN_IF(weft_json_int(json, "updates", WEFT_REQUIRED, &out->updates));
    WEFT_RETURN_IF(weft_json_int(json, "examples", WEFT_REQUIRED, &out->examples));
    WEFT_RETURN_IF(weft_json_int(json, "finite_steps", WEFT_REQUIRED, &out->finite_steps));
    WEFT_RETURN_IF(weft_json_real(json, "loss_scale", WEFT_REQUIRED, &out->loss_scale));
    WEFT_RETURN_IF(weft_json_string(json, "data", WEFT_REQUIRED, &data));
    WEFT_EXPECT(out->updates >= 0 && out->steps >= out->updates && out->examples >= 0 &&
                    (out->loss_scale >= 1 || out->loss_scale == 0),
                WEFT_E_RANGE, "its counts are impossible");
    WEFT_EXPECT(strcmp(data, data_id) == 0, WEFT_E_INVALID,
                "it was trained on other data, or with another seed or length; to start anew from "
                "its weights, make it the model and choose another folder");
    return WEFT_OK;
}

static weft_status open_files(weft_trainer *trainer, weft_resumable *out) {
    weft_status status = WEFT_OK;
    const char *folder = trainer->settings.folder;
    json_t *json = NULL;
    const char *path = weft_arena_format(&trainer->arena, "%s/" WEFT_WEIGHTS_FILE, folder);
    WEFT_REQUIRE(path, WEFT_E_MEMORY, "out of memory");
    bool is_single = false;
    WEFT_TRY(weft_file_exists(path, &is_single));
    if (is_single)
        WEFT_TRY(weft_safetensors_open(path, &out->weights));
    const char *note =
        out->weights ? weft_safetensors_note(out->weights, WEFT_TRAINING_NOTE) : NULL;
    WEFT_REQUIRE(note, WEFT_E_INVALID, "it holds a model, but no training to resume");
    WEFT_TRY(weft_json_parse(note, strlen(note), &json));
    WEFT_TRY(read_progress(json, trainer->settings.data_id, &out->progress));
    const char *drawn = "";
    WEFT_TRY(weft_json_string(json, "drawn", WEFT_REQUIRED, &drawn));
    out->is_drawn_alike = strcmp(drawn, weft_drawn_weights(trainer->model).text) == 0;
    path =
        weft_arena_format(&trainer->arena, "%s/" WEFT_OPTIMIZER_FILE, folder, out->progress.steps);
    WEFT_REQUIRE(path, WEFT_E_MEMORY, "out of memory");
    WEFT_TRY(weft_safetensors_open(path, &out->optimizer));
    const char *twin = weft_safetensors_note(out->optimizer, WEFT_TRAINING_NOTE);
    WEFT_REQUIRE(twin && strcmp(twin, note) == 0, WEFT_E_INVALID, "%s is of another run", path);
done:
    json_decref(json);
    return status;
}

/* The weights' own file has the master unless it is narrower. */
static weft_status find_row(const weft_resumable *saved, const weft_stored_tensor *tensor,
                            weft_optimizer_row row, const DLTensor **out) {
    weft_arena arena = {0};
    const char *name =
        weft_arena_format(&arena, "%s%s", weft_optimizer_prefixes[row], tensor->name);
    const weft_tensor *found = name ? weft_safetensors_find(saved->optimizer, name) : NULL;
    if (!found && row == WEFT_MASTER)
        found = weft_safetensors_find(saved->weights, tensor->name);
    *out = found ? &found->tensor : NULL;
    weft_arena_release(&arena);
    return name ? WEFT_OK : weft_out_of_memory();
}

static weft_status check_tensor(const weft_resumable *saved, const weft_stored_tensor *tensor) {
    const DLTensor *found = NULL;
    WEFT_RETURN_IF(find_row(saved, tensor, WEFT_MEAN, &found));
    bool trained = found != NULL;
    WEFT_EXPECT(trained == (tensor->trained != NULL), WEFT_E_INVALID,
                "tensor \"%s\" %s there, but would now %s", tensor->name,
                trained ? "trained" : "did not train", trained ? "be frozen" : "train");
    for (int row = 0; trained && row < WEFT_OPTIMIZER_ROWS; row++) {
        WEFT_RETURN_IF(find_row(saved, tensor, row, &found));
        WEFT_EXPECT(
            found && weft_dtype_from_dlpack(found->dtype) == WEFT_F32 &&
                found->ndim == tensor->rank &&
                memcmp(found->shape, tensor->shape, (size_t)tensor->rank * sizeof(int64_t)) == 0,
            WEFT_E_SHAPE, "it is of another model: it lacks \"%s%s\" as f32 %s",
            weft_optimizer_prefixes[row], tensor->name,
            weft_shape_in_words(tensor->shape, tensor->rank).text);
    }
    return WEFT_OK;
}

/* Two models of one shape differ from the start of their tensors on, so the rest is not read. */
static weft_status check_frozen(const weft_model *model, const weft_resumable *saved,
                                const char *name) {
    enum { COMPARED_BYTES = 4096 };
    const DLTensor *own = weft_checkpoint_find(model->checkpoint, name, NULL);
    const weft_tensor *kept = weft_safetensors_find(saved->weights, name);
    size_t bytes = own ? weft_tensor_bytes(own) : 0;
    bool is_same = own ? kept && weft_tensor_bytes(&kept->tensor) == bytes &&
                             !memcmp(own->data, kept->tensor.data,
                                     bytes < COMPARED_BYTES ? bytes : COMPARED_BYTES)
                       : model->checkpoint || saved->is_drawn_alike;
    WEFT_EXPECT(is_same, WEFT_E_INVALID, "it is of another model: the frozen \"%s\" differs", name);
    return WEFT_OK;
}

static weft_status check_tensors(const weft_trainer *trainer, const weft_resumable *saved) {
    const weft_trained *trained = &trainer->trained;
    for (size_t i = 0; i < trained->tensors.count; i++) {
        const weft_stored_tensor *tensor = &trained->tensors.items[i];
        WEFT_RETURN_IF(check_tensor(saved, tensor));
        if (!tensor->trained)
            WEFT_RETURN_IF(check_frozen(trainer->model, saved, tensor->name));
    }
    size_t count = 0;
    const weft_tensor *all = weft_safetensors_tensors(saved->optimizer, &count);
    for (size_t i = 0; i < count; i++) {
        const char *dot = strchr(all[i].name, '.');
        WEFT_EXPECT(dot ? weft_trained_find(trained, dot + 1) != NULL
                        : strcmp(all[i].name, WEFT_HISTORIES_TENSOR) == 0,
                    WEFT_E_INVALID, "it is of another model: \"%s\" would go unused", all[i].name);
    }
    return WEFT_OK;
}

static weft_status prepare_folder(weft_trainer *trainer, bool *has_weights) {
    const char *folder = trainer->settings.folder;
    const weft_trained *trained = &trainer->trained;
    for (size_t i = 0; i < trained->tensors.count; i++)
        WEFT_EXPECT(!trained->tensors.items[i].entry->random, WEFT_E_UNSUPPORTED,
                    "random quantised weights cannot be saved");
    WEFT_RETURN_IF(weft_make_folders(folder));
    if (access(folder, W_OK | X_OK) != 0)
        return weft_file_error(folder, "write");
    trainer->lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (trainer->lock < 0)
        return weft_file_error(folder, "open");
    /* A file system without locks gives another error. */
    WEFT_EXPECT(flock(trainer->lock, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK,
                WEFT_E_UNAVAILABLE, "%s is in use by another training", folder);
    weft_status absence = weft_checkpoint_probe(folder);
    if (absence && weft_status_code(absence) != WEFT_E_NOT_FOUND)
        return absence; /* Starting anew would overwrite the checkpoint that may be there. */
    *has_weights = !absence;
    weft_status_free(absence);
    WEFT_EXPECT(!*has_weights || trainer->settings.resume, WEFT_E_INVALID,
                "%s already holds a model: resume its training, or choose another folder", folder);
    return *has_weights ? WEFT_OK : weft_check_companions(trainer->model, folder);
}

weft_status weft_open_training_folder(weft_trainer *trainer, weft_resumable *out) {
    weft_context *context = trainer->model->context;
    bool has_weights = false;
    weft_status status =
        weft_context_is_first(context) ? prepare_folder(trainer, &has_weights) : WEFT_OK;
    WEFT_RETURN_IF(weft_follow_first_rank(context, "looking for a checkpoint", status, &has_weights,
                                          sizeof has_weights));
    if (!has_weights)
        return WEFT_OK;
    WEFT_TRY(open_files(trainer, out));
    WEFT_TRY(check_tensors(trainer, out));
done:
    return weft_status_wrap(status, "resuming from %s", trainer->settings.folder);
}

weft_status weft_resume(weft_trainer *trainer, const weft_resumable *saved) {
    for (size_t i = 0; i < trainer->trained.tensors.count; i++) {
        const weft_stored_tensor *tensor = &trainer->trained.tensors.items[i];
        for (int row = 0; tensor->trained && row < WEFT_OPTIMIZER_ROWS; row++) {
            const DLTensor *from = NULL;
            WEFT_RETURN_IF(find_row(saved, tensor, row, &from));
            WEFT_RETURN_IF(weft_load_stored(trainer, tensor, row, from));
        }
    }
    const weft_tensor *histories = weft_safetensors_find(saved->optimizer, WEFT_HISTORIES_TENSOR);
    if (histories)
        WEFT_RETURN_IF(weft_histories_load(trainer, &histories->tensor));
    trainer->progress = saved->progress;
    trainer->saved_steps = saved->progress.steps;
    if (weft_context_is_first(trainer->model->context)) /* There may be no further save. */
        weft_sweep_training_folder(trainer);
    return WEFT_OK;
}

void weft_resumable_release(weft_resumable *saved) {
    weft_safetensors_destroy(saved->weights);
    weft_safetensors_destroy(saved->optimizer);
}
