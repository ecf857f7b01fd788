/* Writes a checkpoint. The optimizer's file has a new name and the weights name it, so renaming the
 * weights is the one moment at which the folder changes from the old checkpoint to the new. */
#include "base/dtype.h"
#include "models/host_tensor.h"
#include "models/safetensors_stream.h"
#include "models/training/checkpoint.h"
#include "models/training/histories.h"
#include "models/training/tensors.h"
#include "runtime/consensus.h"

#include <dirent.h>
#include <fnmatch.h>
#include <unistd.h>

const char *const weft_optimizer_prefixes[] = {"master.", "exp_avg.", "exp_avg_sq."};

/* A tensor of a file. It has data if it is copied, and else comes from the state or was drawn. */
typedef struct item {
    weft_tensor tensor; /* First, so that items sort as tensors do. */
    const weft_stored_tensor *stored;
    weft_optimizer_row row;
    bool is_mapped; /* Its data lies in a file. */
} item;

typedef WEFT_ARRAY(item) item_list;

typedef struct saver {
    weft_trainer *trainer;
    bool writes; /* This process does. */
    item_list weights, optimizer;
    char *note;
    weft_arena arena;
} saver;

static weft_status add_item(item_list *list, const char *name, weft_dtype dtype,
                            const weft_stored_tensor *stored, weft_optimizer_row row) {
    if (!name)
        return weft_out_of_memory();
    weft_tensor tensor =
        weft_host_tensor_of(name, dtype, NULL, (int64_t *)stored->shape, stored->rank);
    return WEFT_PUSH(list, (item){tensor, stored, row});
}

/* The saved model computes what the trainer does, and is no coarser than it came. */
static weft_status list_stored(saver *s, const weft_stored_tensor *stored) {
    const weft_catalog_entry *entry = stored->entry;
    if (!stored->trained)
        return s->trainer->model->checkpoint
                   ? WEFT_OK
                   : add_item(&s->weights, stored->name, entry->storage, stored, WEFT_MASTER);
    weft_dtype dtype = entry->storage == WEFT_F32 ? WEFT_F32 : entry->dtype;
    WEFT_RETURN_IF(add_item(&s->weights, stored->name, dtype, stored, WEFT_MASTER));
    for (int row = dtype == WEFT_F32 ? WEFT_MEAN : WEFT_MASTER; row < WEFT_OPTIMIZER_ROWS; row++)
        WEFT_RETURN_IF(add_item(
            &s->optimizer,
            weft_arena_format(&s->arena, "%s%s", weft_optimizer_prefixes[row], stored->name),
            WEFT_F32, stored, row));
    return WEFT_OK;
}

/* A tied head that is stored as well would, once it differs from the embedding, be used. */
static bool is_stale_copy(const weft_trainer *trainer, const weft_tensor *unused) {
    const char *name = trainer->model->description.token_table;
    const DLTensor *table = weft_checkpoint_find(trainer->model->checkpoint, name, NULL);
    size_t bytes = weft_tensor_bytes(&unused->tensor);
    return weft_trained_find(&trainer->trained, name)->trained &&
           weft_tensor_bytes(table) == bytes &&
           memcmp(table->data, unused->tensor.data, bytes) == 0;
}

static weft_status list_unchanged(saver *s, const weft_safetensors *shard) {
    size_t count = 0;
    const weft_tensor *tensors = weft_safetensors_tensors(shard, &count);
    for (size_t i = 0; i < count; i++) {
        const weft_stored_tensor *used = weft_trained_find(&s->trainer->trained, tensors[i].name);
        bool is_listed = weft_checkpoint_find(s->trainer->model->checkpoint, tensors[i].name,
                                              NULL) == &tensors[i].tensor;
        if (is_listed && (used ? !used->trained : !is_stale_copy(s->trainer, &tensors[i])))
            WEFT_RETURN_IF(WEFT_PUSH(&s->weights, (item){tensors[i], .is_mapped = true}));
    }
    return WEFT_OK;
}

static weft_status list_all(saver *s) {
    const weft_trainer *trainer = s->trainer;
    for (size_t i = 0; i < trainer->trained.tensors.count; i++)
        WEFT_RETURN_IF(list_stored(s, &trainer->trained.tensors.items[i]));
    const weft_safetensors *shard;
    for (size_t i = 0; (shard = weft_checkpoint_shard(trainer->model->checkpoint, i)); i++)
        WEFT_RETURN_IF(list_unchanged(s, shard));
    if (s->weights.count)
        qsort(s->weights.items, s->weights.count, sizeof(item), weft_widest_tensor_first);
    const weft_training_progress *p = &trainer->progress;
    json_t *json =
        json_pack("{ss sI sI sI sI sf ss ss}", "format", WEFT_TRAINING_FORMAT, "steps",
                  (json_int_t)p->steps, "updates", (json_int_t)p->updates, "examples",
                  (json_int_t)p->examples, "finite_steps", (json_int_t)p->finite_steps,
                  "loss_scale", trainer->model->dtype == WEFT_F16 ? p->loss_scale : 0, "data",
                  trainer->settings.data_id, "drawn", weft_drawn_weights(trainer->model).text);
    weft_status status = weft_json_format(json, JSON_COMPACT, &s->note);
    json_decref(json);
    return status;
}

/* Random experts were drawn as kernels want them, which may not be how they are stored. */
static void write_drawn(const weft_stored_tensor *stored, FILE *stream) {
    const weft_catalog_entry *entry = stored->entry;
    for (size_t i = 0; i < stored->part_count; i++) {
        const DLTensor *part = &entry->parts[stored->first_part + i * stored->part_step].codes;
        size_t bytes = weft_tensor_bytes(part), size = weft_dtype_size(entry->storage);
        size_t row =
            entry->transposed && !part->strides ? (size_t)entry->part_shape[1] * size : bytes;
        size_t run = row == bytes ? bytes : size;
        for (size_t column = 0; column < row; column += run)
            for (size_t at = column; at < bytes; at += row)
                (void)fwrite(weft_host_data(part) + at, run, 1, stream);
    }
}

static weft_status write_item(const saver *s, const item *it, weft_file_writer *writer) {
    const DLTensor *tensor = &it->tensor.tensor;
    if (it->stored && it->stored->trained) {
        WEFT_RETURN_IF(weft_write_stored(s->trainer, it->stored, it->row,
                                         weft_dtype_from_dlpack(tensor->dtype), writer->stream));
    } else if (s->writes && it->stored) {
        weft_model *model = s->trainer->model;
        if (it->stored->entry->sharing) /* This process has drawn only its share so far. */
            WEFT_RETURN_IF(weft_catalog_draw(&model->catalog, model->seed));
        write_drawn(it->stored, writer->stream);
    } else if (s->writes && weft_tensor_bytes(tensor)) {
        (void)fwrite(tensor->data, weft_tensor_bytes(tensor), 1, writer->stream);
        if (it->is_mapped)
            weft_drop_mapped_pages(tensor->data, (int64_t)weft_tensor_bytes(tensor));
    }
    return s->writes && ferror(writer->stream) ? weft_file_error(writer->path, "write") : WEFT_OK;
}

static weft_status make_header(const saver *s, const item_list *list, char **out) {
    weft_status status = WEFT_OK;
    weft_tensor *tensors = NULL;
    WEFT_ALLOC(tensors, list->count);
    for (size_t i = 0; i < list->count; i++)
        tensors[i] = list->items[i].tensor;
    const char *notes[] = {"format", "pt", WEFT_TRAINING_NOTE, s->note, NULL};
    status = weft_safetensors_header(tensors, list->count, notes, out);
done:
    free(tensors);
    return status;
}

static weft_status write_file(const saver *s, const char *path, const item_list *list) {
    weft_status status = WEFT_OK;
    weft_file_writer writer = {0};
    char *header = NULL;
    if (s->writes) {
        WEFT_TRY_IN(make_header(s, list, &header), "%s", path);
        WEFT_TRY(weft_safetensors_begin(path, header, &writer));
    }
    for (size_t i = 0; i < list->count; i++)
        WEFT_TRY(write_item(s, &list->items[i], &writer));
done:
    free(header);
    return weft_file_finish_durably(&writer, status);
}

static void release(saver *s) {
    free(s->weights.items);
    free(s->optimizer.items);
    free(s->note);
    weft_arena_release(&s->arena);
}

weft_status weft_check_checkpoint_size(weft_trainer *trainer) {
    weft_status status = WEFT_OK;
    saver s = {trainer};
    char *optimizer = NULL, *weights = NULL;
    WEFT_TRY(list_all(&s));
    WEFT_TRY(make_header(&s, &s.optimizer, &optimizer));
    WEFT_TRY(make_header(&s, &s.weights, &weights));
done:
    free(optimizer);
    free(weights);
    release(&s);
    return weft_status_wrap(status, "this model's checkpoints could not be saved");
}

void weft_sweep_training_folder(const weft_trainer *trainer) {
    const char *unfinished = "*.@(safetensors|json|jinja|model|txt).+([0-9])-+([0-9a-f]).tmp";
    char current[64];
    (void)snprintf(current, sizeof current, WEFT_OPTIMIZER_FILE, trainer->saved_steps);
    DIR *folder = opendir(trainer->settings.folder);
    if (!folder)
        return;
    for (const struct dirent *file; (file = readdir(folder));) {
        bool is_optimizer =
            fnmatch("optimizer-+([0-9]).safetensors", file->d_name, FNM_EXTMATCH) == 0;
        if (is_optimizer ? strcmp(file->d_name, current) != 0
                         : fnmatch(unfinished, file->d_name, FNM_EXTMATCH) == 0)
            unlinkat(dirfd(folder), file->d_name, 0);
    }
    closedir(folder);
}

static weft_status save(saver *s) {
    weft_trainer *trainer = s->trainer;
    const char *folder = trainer->settings.folder;
    const char *weights = weft_arena_format(&s->arena, "%s/" WEFT_WEIGHTS_FILE, folder);
    const char *optimizer =
        weft_arena_format(&s->arena, "%s/" WEFT_OPTIMIZER_FILE, folder, trainer->progress.steps);
    if (!weights || !optimizer)
        return weft_out_of_memory();
    WEFT_RETURN_IF(list_all(s));
    item histories = {0};
    WEFT_RETURN_IF(weft_histories_fetch(trainer, &s->arena, &histories.tensor));
    if (histories.tensor.name)
        WEFT_RETURN_IF(WEFT_PUSH(&s->optimizer, histories));
    if (s->writes) {
        weft_sweep_training_folder(trainer);
        WEFT_RETURN_IF(weft_save_companions(trainer->model, folder));
    }
    WEFT_RETURN_IF(write_file(s, optimizer, &s->optimizer));
    WEFT_RETURN_IF(write_file(s, weights, &s->weights));
    trainer->saved_steps = trainer->progress.steps;
    return WEFT_OK;
}

weft_status weft_trainer_save(weft_trainer *trainer) {
    WEFT_NEED(trainer);
    WEFT_EXPECT(trainer->settings.folder, WEFT_E_INVALID, "the trainer was given no folder");
    WEFT_RETURN_IF(weft_trainer_check_whole(trainer));
    if (trainer->saved_steps == trainer->progress.steps)
        return WEFT_OK;
    weft_context *context = trainer->model->context;
    saver s = {trainer, weft_context_is_first(context)};
    int64_t before = trainer->saved_steps;
    weft_status status = save(&s);
    if (s.writes)
        weft_sweep_training_folder(trainer);
    release(&s);
    status = weft_follow_first_rank(context, "saving a checkpoint", status, NULL, 0);
    if (status && !s.writes)
        trainer->saved_steps = before;
    return status;
}
