/* An accepted description or config.json builds a graph, and is described in a way that reads back
 * the same. A small model then generates, with random weights. */
#include "models/model.h"
#include "tests/fuzz/mutate.h"

#include <string.h>
#include <weft/generate.h>

enum { MOST_WEIGHT_BYTES = 200000 };

/* Null if it is refused. Naming a checkpoint keeps the file from choosing which folder is read. */
static weft_model *open_model(weft_context *context, const void *data, size_t size) {
    weft_model_options options = {
        .size = sizeof options, .checkpoint = scratch_folder(), .random_weights = true};
    weft_model *model = NULL;
    accepted(weft_model_open(context, write_input("model.json", data, size), &options, &model));
    return model;
}

static char *describe(const weft_model *model) {
    char *text = NULL;
    demand_ok(weft_description_format(&model->description, NULL, &text));
    return text;
}

/* Most seeds are configs. This makes descriptions of their architectures. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    weft_model *model = seed % 32 ? NULL : open_model(NULL, data, size);
    if (model) {
        char *text = describe(model);
        size = strnlen(text, capacity);
        memcpy(data, text, size);
        weft_free(text);
        weft_model_destroy(model);
    }
    return mutate_json(data, size, capacity, seed);
}

static void generate(weft_model *model) {
    weft_tokens prompt = {(const int32_t[]){0, 1}, 2};
    weft_generate_options options = {.size = sizeof options, .ignore_eos = true};
    weft_generation *generation = NULL;
    if (accepted(weft_generate(model, &prompt, 1, 2, &options, &generation)))
        demand_ok(weft_model_check_ids(model, weft_generation_tokens(generation, 0)));
    weft_generation_destroy(generation);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    weft_model *model = open_model(small_context(1), data, size);
    if (!model)
        return 0;
    char *text = describe(model);
    weft_model *copy = open_model(NULL, text, strlen(text));
    demand(copy);
    char *again = describe(copy);
    demand(strcmp(text, again) == 0);
    /* Generating costs as much as many readings, so only some inputs do it. */
    if (size % 8 == 0 && weft_catalog_drawn_bytes(&model->catalog).common <= MOST_WEIGHT_BYTES)
        generate(model);
    weft_free(again);
    weft_free(text);
    weft_model_destroy(copy);
    weft_model_destroy(model);
    return 0;
}
