/* Which saved caches a model takes. tests/devices moves them between devices and rank counts. */
#include "base/file.h"
#include "models/cache/file.h"
#include "models/fingerprint.h"
#include "tests/models/edit.h"

#include <stdio.h>

static const char *const first_format[] = {
    "gpt2",          "llama_sharded", "mistral",          "qwen2_window_yarn",
    "qwen3",         "mixtral",       "qwen3_moe",        "granitemoe",
    "gpt_oss_mxfp4", "deepseek_v3",   "deepseek_v32_fp8", "glm_moe_dsa",
    "mimo_v2_flash",
};

/* tests/fixtures/caches/NAME.v1 holds all but the last token of the fixture's third prompt. The
 * files stand for what users have stored, so they are never made again. A change to the
 * description that a config.json gets must keep them loading. */
static void a_file_of_the_first_format_loads(void **state) {
    const char *fixture = *(const char **)*state;
    test_model opened =
        open_model_on("reference", 2, fixture_model(fixture), (weft_model_options){0});
    fixture_prompts known;
    read_prompts(fixture, &known);
    weft_cache *cache = NULL;
    assert_ok(weft_cache_load(
        opened.model, source_path(text_of("tests/fixtures/caches/%s.v1", fixture)), &cache));
    weft_generate_options options = {.size = sizeof options, .ignore_eos = true, .prefix = cache};
    weft_tokens last = {&known.ids[2][known.prompts[2].count - 1], 1};
    weft_generation *generation = NULL;
    assert_ok(weft_generate(opened.model, &last, 1, 6, &options, &generation));
    assert_row(generation, 0, known.new_ids[2], 6, "length");
    weft_generation_destroy(generation);
    weft_cache_destroy(cache);
    close_model(opened);
}

static const char *save_from(const char *model, weft_model_options options, size_t length) {
    const char *path = scratch_path("cache");
    test_model opened = open_model_on("reference", 1, model, options);
    weft_cache *cache = NULL;
    assert_ok(weft_cache_create(opened.model, 1, &cache));
    assert_ok(weft_cache_read(cache, &(weft_tokens){(int32_t[9]){1, 2}, length}, 1, NULL, NULL));
    assert_error(weft_cache_save(cache, scratch_path("absent/cache")), WEFT_E_NOT_FOUND, "absent");
    assert_ok(weft_cache_save(cache, path));
    weft_cache_destroy(cache);
    close_model(opened);
    return path;
}

static weft_status load_into(const char *model, weft_model_options options, const char *path) {
    test_model opened = open_model_on("reference", 2, model, options);
    weft_cache *cache = NULL;
    weft_status status = weft_cache_load(opened.model, path, &cache);
    assert_true(!status != !cache);
    weft_cache_destroy(cache);
    close_model(opened);
    return status;
}

static const weft_model_options plain;

static void another_model_refuses_it(void **state) {
    (void)state;
    const char *own = fixture_model("llama_biased"), *path = save_from(own, plain, 9);
    assert_error(load_into(fixture_model("mixtral"), plain, path), WEFT_E_INVALID,
                 "other settings");
    assert_error(load_into(copy_model("llama_biased", "{'rms_norm_eps':0.5}"), plain, path),
                 WEFT_E_INVALID, "other settings");
    assert_error(load_into(own, (weft_model_options){.dtype = WEFT_BF16}, path), WEFT_E_INVALID,
                 "it was made in f32");
    weft_model_options drawn = {.random_weights = true, .seed = 1};
    assert_error(load_into(own, drawn, path), WEFT_E_INVALID, "another model");
    const char *tuned = copy_model("llama_biased", "{}");
    weft_tensor norm = weft_host_tensor_of("", WEFT_F32, (float[64]){1}, (int64_t[]){64}, 1);
    replace_tensor(tuned, "model.layers.0.input_layernorm.weight", &norm.tensor);
    assert_error(load_into(tuned, plain, path), WEFT_E_INVALID, "other weights");

    assert_ok(load_into(own, drawn, save_from(own, drawn, 9)));
    drawn.seed = 2;
    assert_error(load_into(own, drawn, path), WEFT_E_INVALID, "other weights");
}

static void the_same_model_takes_it_in_any_guise(void **state) {
    (void)state;
    const char *own = fixture_model("llama_biased"), *path = save_from(own, plain, 9);
    assert_ok(load_into(save_description(own, NULL), plain, path));
    assert_ok(load_into(copy_model("llama_biased", "{'eos_token_id':7}"), plain, path));
    assert_ok(load_into(copy_model("llama_biased", "{'max_position_embeddings':9}"), plain, path));
    assert_error(
        load_into(copy_model("llama_biased", "{'max_position_embeddings':8}"), plain, path),
        WEFT_E_RANGE, "9 tokens exceed");
    assert_ok(load_into(own, plain, save_from(own, plain, 0)));
}

static void overwrite(const char *path, long offset, int whence, char byte) {
    FILE *file = fopen(path, "r+b");
    require(file);
    bool written = fseek(file, offset, whence) == 0 && fputc(byte, file) != EOF;
    require(fclose(file) == 0 && written);
}

static void a_damaged_or_later_file_is_refused(void **state) {
    (void)state;
    const char *own = fixture_model("llama_biased"), *path = save_from(own, plain, 9);
    overwrite(path, -101, SEEK_END, 0x7F);
    assert_error(load_into(own, plain, path), WEFT_E_INVALID, "checksum");

    const unsigned char *index_size = (const unsigned char *)read_whole(path);
    long header = 8 + index_size[0] + 256 * index_size[1];
    overwrite(path, header + (long)strlen("{\"format\":\"weft-cache/"), SEEK_SET, '9');
    assert_error(load_into(own, plain, path), WEFT_E_UNSUPPORTED, "weft-cache/9");
    require(truncate(path, 3000) == 0);
    assert_error(load_into(own, plain, path), WEFT_E_INVALID, "truncated");
    assert_error(load_into(own, plain, text_of("%s/model.safetensors", own)), WEFT_E_INVALID,
                 "no saved KV cache");
}

/* A space after the file's JSON moves every tensor by a byte. */
static void its_tensors_may_be_unaligned(void **state) {
    (void)state;
    const char *own = fixture_model("llama_biased"), *path = save_from(own, plain, 9);
    weft_bytes old = {0};
    assert_ok(weft_file_read(path, 1 << 20, &old));
    uint64_t length = 0;
    memcpy(&length, old.data, sizeof length);
    size_t end = sizeof length + length++;
    memcpy(old.data, &length, sizeof length);
    memmove(old.data + end + 1, old.data + end, old.size - end); /* Over the final zero. */
    old.data[end] = ' ';
    assert_ok(weft_file_write(path, old.data, old.size + 1));
    free(old.data);
    assert_ok(load_into(own, plain, path));
}

static void a_right_checksum_does_not_excuse_its_ids(void **state) {
    (void)state;
    const char *own = fixture_model("llama_biased"), *path = save_from(own, plain, 2);
    weft_safetensors *file = NULL;
    assert_ok(weft_safetensors_open(path, &file));
    size_t count = 0;
    const weft_tensor *saved = weft_safetensors_tensors(file, &count);
    weft_tensor tensors[16];
    int32_t ids[] = {1, -7};
    uint64_t sum = 0;
    require(count <= WEFT_COUNT(tensors));
    for (size_t i = 0; i < count; i++) {
        tensors[i] = saved[i];
        if (strcmp(saved[i].name, WEFT_CACHE_IDS) == 0)
            tensors[i].tensor.data = ids;
        if (strcmp(saved[i].name, WEFT_CACHE_CHECKSUM) == 0)
            tensors[i].tensor.data = &sum;
        else
            sum += weft_fingerprint_tensor(&tensors[i]);
    }
    assert_ok(weft_safetensors_save(path, tensors, count));
    weft_safetensors_destroy(file);
    assert_error(load_into(own, plain, path), WEFT_E_RANGE, "-7");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_model_refuses_it),
        cmocka_unit_test(the_same_model_takes_it_in_any_guise),
        cmocka_unit_test(a_damaged_or_later_file_is_refused),
        cmocka_unit_test(its_tensors_may_be_unaligned),
        cmocka_unit_test(a_right_checksum_does_not_excuse_its_ids),
    };
    return RUN_TABLE(first_format, a_file_of_the_first_format_loads) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
