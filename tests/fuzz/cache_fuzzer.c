/* A saved cache, with its checksum put right, that one of three models accepts holds ids of that
 * model. It can be forked, cut, saved and continued. */
#include "base/file.h"
#include "models/cache/file.h"
#include "models/fingerprint.h"
#include "tests/fuzz/mutate.h"

#include <string.h>

/* Windows; latent attention with an indexer; and two pools. scripts/fuzz.sh has their seeds. */
static const char *const folders[] = {"tests/fixtures/models/mistral/model",
                                      "tests/fixtures/models/glm_moe_dsa/model",
                                      "tests/fixtures/models/gpt_oss_mxfp4/model"};

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return mutate_safetensors(data, size, capacity, seed);
}

static void correct_checksum(const char *path) {
    weft_safetensors *file = NULL;
    if (!accepted(weft_safetensors_open(path, &file)))
        return;
    const weft_tensor *stored = weft_safetensors_find(file, WEFT_CACHE_CHECKSUM);
    size_t count = 0;
    const weft_tensor *tensors = weft_safetensors_tensors(file, &count);
    uint64_t sum = 0;
    long from_end = 0;
    for (size_t i = 0; stored && i < count; i++) {
        sum += &tensors[i] == stored ? 0 : weft_fingerprint_tensor(&tensors[i]);
        if (tensors[i].tensor.data >= stored->tensor.data)
            from_end += (long)weft_tensor_bytes(&tensors[i].tensor);
    }
    if (stored && weft_tensor_bytes(&stored->tensor) == sizeof sum) {
        FILE *stream = fopen(path, "r+be");
        demand(stream && fseek(stream, -from_end, SEEK_END) == 0);
        demand(fwrite(&sum, sizeof sum, 1, stream) == 1 && fclose(stream) == 0);
    }
    weft_safetensors_destroy(file);
}

static void use(weft_model *model, const weft_cache *cache, size_t way) {
    size_t rows = weft_cache_rows(cache);
    demand(rows);
    for (size_t row = 0; row < rows; row++)
        demand_ok(weft_model_check_ids(model, weft_cache_tokens(cache, row)));
    weft_cache *fork = NULL;
    demand_ok(weft_cache_fork(cache, (const size_t[]){rows - 1, 0}, 2, &fork));
    accepted(weft_cache_truncate(fork, 1, (int64_t)weft_cache_tokens(fork, 1).count - 1));
    accepted(weft_cache_save(fork, scratch_file("copy.cache")));
    /* Running the model costs as much as many loads, so only some inputs do it. */
    const weft_tokens next[] = {{(const int32_t[]){1}, 1}, {(const int32_t[]){2}, 1}};
    if (way % 16 == 0)
        accepted(weft_cache_read(fork, next, WEFT_COUNT(next), NULL, NULL));
    weft_cache_destroy(fork);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static weft_model *models[WEFT_COUNT(folders)];
    const char *path = write_input("in.cache", data, size);
    correct_checksum(path);
    size_t way = 0;
    for (size_t i = 0; i < size; i += sizeof way)
        way += data[i];
    for (size_t i = 0; i < WEFT_COUNT(folders); i++) {
        if (!models[i])
            demand_ok(weft_model_open(small_context(1 + (int)i % 2), folders[i], NULL, &models[i]));
        weft_cache *cache = NULL;
        if (accepted(weft_cache_load(models[i], path, &cache)))
            use(models[i], cache, way);
        weft_cache_destroy(cache);
    }
    return 0;
}
