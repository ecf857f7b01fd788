#include "tests/cli/samples.h"

#include <math.h>
#include <weft/graph.h>
#include <weft/safetensors.h>

enum { VOCABULARY = 400, WIDTH = 16 };

static weft_tensor tensor_of(const char *name, weft_dtype dtype, const void *data, int64_t *shape,
                             int rank) {
    DLTensor tensor = {.data = (void *)data,
                       .device = {kDLCPU, 0},
                       .ndim = rank,
                       .dtype = weft_dtype_to_dlpack(dtype),
                       .shape = shape};
    return (weft_tensor){name, tensor};
}

void write_config(const char *folder, const char *changes) {
    json_t *config = json_pack("{ss si si si si si si si}", "model_type", "llama", "vocab_size",
                               VOCABULARY, "hidden_size", WIDTH, "intermediate_size", WIDTH,
                               "num_hidden_layers", 1, "num_attention_heads", 1,
                               "num_key_value_heads", 1, "max_position_embeddings", 32);
    require(json_object_update_new(config, json_loads(changes, 0, NULL)) == 0);
    require(json_dump_file(config, write_scratch(text_of("%s/config.json", folder), ""), 0) == 0);
    json_decref(config);
}

void write_weights(const char *folder) {
    static struct {
        const char *name;
        int64_t shape[2];
    } parts[] = {
        {"model.embed_tokens.weight", {VOCABULARY, WIDTH}},
        {"model.layers.0.input_layernorm.weight", {WIDTH}},
        {"model.layers.0.self_attn.q_proj.weight", {WIDTH, WIDTH}},
        {"model.layers.0.self_attn.k_proj.weight", {WIDTH, WIDTH}},
        {"model.layers.0.self_attn.v_proj.weight", {WIDTH, WIDTH}},
        {"model.layers.0.self_attn.o_proj.weight", {WIDTH, WIDTH}},
        {"model.layers.0.post_attention_layernorm.weight", {WIDTH}},
        {"model.layers.0.mlp.gate_proj.weight", {WIDTH, WIDTH}},
        {"model.layers.0.mlp.up_proj.weight", {WIDTH, WIDTH}},
        {"model.layers.0.mlp.down_proj.weight", {WIDTH, WIDTH}},
        {"model.norm.weight", {WIDTH}},
        {"lm_head.weight", {VOCABULARY, WIDTH}},
    };
    static float values[(size_t)VOCABULARY * WIDTH + 100 * WEFT_COUNT(parts)];
    for (size_t i = 0; i < WEFT_COUNT(values); i++)
        values[i] = (float)sin((double)(i * i));
    weft_tensor tensors[WEFT_COUNT(parts)];
    for (size_t i = 0; i < WEFT_COUNT(parts); i++)
        tensors[i] = tensor_of(parts[i].name, WEFT_F32, values + 100 * i, parts[i].shape,
                               parts[i].shape[1] ? 2 : 1);
    assert_ok(weft_safetensors_save(scratch_path(text_of("%s/model.safetensors", folder)), tensors,
                                    WEFT_COUNT(tensors)));
}

void write_tokens(const char *name, const int32_t ids[4]) {
    int64_t shape[] = {1, 4};
    weft_tensor tensors[] = {tensor_of("input_ids", WEFT_I32, ids, shape, 2),
                             tensor_of("labels", WEFT_I32, ids, shape, 2)};
    assert_ok(weft_safetensors_save(scratch_path(name), tensors, 2));
}

static void write_graph(void) {
    weft_graph *graph = NULL;
    assert_ok(weft_graph_create(&graph));
    int64_t rows[] = {weft_graph_dim(graph, "S", true), 2};
    weft_value x = weft_graph_input(graph, "x", WEFT_F32, rows, 2);
    weft_value w = weft_graph_parameter(graph, "w", WEFT_F32, WEFT_F32, rows + 1, 1);
    weft_graph_want_gradient(graph, w);
    weft_graph_output(graph, "y", WEFT_APPLY(graph, "mul", WEFT_IN("a", x), WEFT_IN("b", w)));
    assert_ok(weft_graph_save(graph, scratch_path("graph.json")));
    weft_graph_destroy(graph);

    int64_t shape[] = {3, 2};
    weft_tensor tensors[] = {tensor_of("x", WEFT_F32, (float[]){1, 2, 3, 4, 5, 6}, shape, 2),
                             tensor_of("w", WEFT_F32, (float[]){10, 100}, shape + 1, 1),
                             tensor_of("grad.y", WEFT_F32, (float[]){1, 1, 0, 0, -1, 2}, shape, 2)};
    assert_ok(weft_safetensors_save(scratch_path("tensors.safetensors"), tensors, 3));
    tensors[2].name = "grad.z";
    assert_ok(weft_safetensors_save(scratch_path("misspelt.safetensors"), tensors, 3));
}

void write_samples(void) {
    write_config("model", "{}");
    write_weights("model");
    write_scratch("model/tokenizer.json",
                  read_whole(source_path("tests/fixtures/tokenizers/qwen.json")));
    write_config("bare", "{}");
    write_weights("bare");
    write_tokens("tokens.safetensors", (int32_t[]){5, 6, 7, 8});
    weft_tensor ids = tensor_of("input_ids", WEFT_I32, (int32_t[]){5}, (int64_t[]){1, 1}, 2);
    assert_ok(weft_safetensors_save(scratch_path("unlabelled.safetensors"), &ids, 1));
    write_graph();
}
