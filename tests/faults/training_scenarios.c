#include "base/file.h"
#include "tests/faults/scenarios.h"

#include <string.h>

static weft_status pack(const char *input, weft_pack_options options) {
    options.size = sizeof options;
    options.threads = 2;
    options.ends_documents = true;
    return weft_pack(sample_tokenizer(), &input, 1, "out/data", &options, NULL);
}

static void write_text(const char *path, const char *text) {
    assert_ok(weft_file_write(path, text, strlen(text)));
}

void pack_and_read(const scenario *subject) {
    bool has_answers = strstr(subject->input, ".jsonl");
    write_text("out/older.txt", "An older text.");
    assert_ok(pack("out/older.txt", (weft_pack_options){.sequence_length = 2}));
    write_text(subject->input, "{\"q\": \"One and two?\", \"a\": \"Three.\"}\n"
                               "{\"q\": \"And a question that is longer?\", \"a\": \"Four.\"}\n");
    weft_pack_options options = {.prompt_field = has_answers ? "q" : NULL,
                                 .answer_field = has_answers ? "a" : NULL,
                                 .format = has_answers ? WEFT_INPUT_AUTO : WEFT_INPUT_TEXT};
    SAVING_STEP(pack(subject->input, options));
    note_file("out/data.bin");
    note_file("out/data.idx");

    weft_dataset *dataset = NULL;
    weft_loader *loader = NULL;
    const weft_example *examples = NULL;
    weft_loader_options drawing = {
        .size = sizeof drawing, .sequence_length = 6, .seed = 3, .mask_documents = true};
    STEP(weft_dataset_open("out/data", &dataset));
    STEP(weft_loader_create(NULL, dataset, &drawing, &loader));
    size_t count = (size_t)weft_loader_epoch_size(loader) + 1;
    STEP(weft_loader_read(loader, 0, count, &examples));
    for (const weft_example *e = examples; e < examples + count; e++) {
        note_bytes(e->ids, e->count * sizeof *e->ids);
        note_bytes(e->targets, e->count * sizeof *e->targets);
        note_bytes(e->document_starts, e->document_start_count * sizeof *e->document_starts);
    }
    WATCHED(weft_loader_destroy(loader));
    WATCHED(weft_dataset_destroy(dataset));
}

static weft_trainer *resume(weft_model *model) {
    weft_training settings = {.size = sizeof settings};
    assert_ok(weft_training_defaults(&settings));
    settings.learning_rate = 0.01;
    settings.eps = 0.01; /* Or a step would magnify the rounding of a gradient near zero. */
    settings.folder = "out/tuned";
    settings.resume = true;
    weft_trainer *trainer = NULL;
    STEP(weft_trainer_create(model, &settings, &trainer));
    return trainer;
}

/* Gives false if the update was cut short. */
static bool step_and_save(weft_trainer *trainer) {
    weft_example example = {(int32_t[]){5, 6, 7, 8}, (int32_t[]){6, 7, 8, 9}, 4};
    weft_step_report report = {.size = sizeof report};
    bool is_torn = false;
    STEP(unless_refused(weft_trainer_step(trainer, &example, 1, &report), "cut short", &is_torn));
    if (is_torn)
        return false;
    note_floats((float[]){(float)report.loss, (float)report.gradient_norm}, 2);
    SAVING_STEP(weft_trainer_save(trainer));
    return true;
}

static void note_tensors(const char *path) {
    weft_safetensors *file = NULL;
    assert_ok(weft_safetensors_open(path, &file));
    size_t count = 0;
    const weft_tensor *tensors = weft_safetensors_tensors(file, &count);
    for (size_t i = 0; i < count; i++)
        note_floats(tensors[i].tensor.data, weft_tensor_bytes(&tensors[i].tensor) / sizeof(float));
    weft_safetensors_destroy(file);
}

void train(const scenario *subject) {
    opened_model opened = open_model(subject);
    for (int steps = 0; steps < 2;) {
        weft_trainer *trainer = resume(opened.model);
        steps += step_and_save(trainer);
        WATCHED(weft_trainer_destroy(trainer));
    }
    close_model(opened);
    note_tensors("out/tuned/model.safetensors");
    note_tensors("out/tuned/optimizer-2.safetensors");
    note_file("out/tuned/config.json");
    note_file("out/tuned/tokenizer.json");
}
