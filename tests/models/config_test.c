/* Reading config.json, and holding a checkpoint to it. */
#include "base/file.h"
#include "tests/models/edit.h"

#include <string.h>
#include <unistd.h>

static const weft_model_options defaults;

typedef struct bad_config {
    const char *name, *fixture, *patch;
    weft_code code;
    const char *message;
} bad_config;

static const bad_config bad_configs[] = {
    {"unknown architecture", "mistral", "{'model_type':'bert'}", WEFT_E_UNSUPPORTED,
     "\"model_type\" is \"bert\", but weft knows only: deepseek_v3,"},
    {"no architecture", "mistral", "{'model_type':'-'}", WEFT_E_INVALID, "\"model_type\" is miss"},
    {"quantised", "mistral", "{'quantization_config':{'quant_method':'awq'}}", WEFT_E_UNSUPPORTED,
     "quantization_config: \"quant_method\" is \"awq\""},
    {"another 8-bit format", "deepseek_v32_fp8", "{'quantization_config':{'fmt':'e5m2'}}",
     WEFT_E_UNSUPPORTED, "\"fmt\" is \"e5m2\""},
    {"one scale per tensor", "deepseek_v32_fp8",
     "{'quantization_config':{'weight_block_size':null}}", WEFT_E_INVALID,
     "\"weight_block_size\" must be [rows, columns]"},
    {"empty blocks", "deepseek_v32_fp8", "{'quantization_config':{'weight_block_size':[0,32]}}",
     WEFT_E_INVALID, "\"weight_block_size\""},
    {"too many chosen experts", "mixtral", "{'num_experts_per_tok':5}", WEFT_E_RANGE,
     "\"num_experts_per_tok\" is 5, but a token has only 4"},
    {"too few experts in the chosen groups", "deepseek_v3", "{'num_experts_per_tok':5}",
     WEFT_E_RANGE, "has only 4 experts"},
    {"no experts", "gpt_oss", "{'num_local_experts':0}", WEFT_E_RANGE,
     "\"num_local_experts\" is 0"},
    {"more experts", "granitemoe", "{'num_local_experts':5}", WEFT_E_SHAPE, "instead of [5, 64]"},
    {"uneven expert groups", "deepseek_v3", "{'n_group':4}", WEFT_E_SHAPE,
     "a multiple of \"n_group\" (4)"},
    {"too many groups by default", "deepseek_v3", "{'topk_group':'-'}", WEFT_E_RANGE,
     "\"topk_group\" is absent, and its default of 4 exceeds 3"},
    {"another router", "deepseek_v3", "{'scoring_func':'softmax'}", WEFT_E_UNSUPPORTED,
     "\"scoring_func\""},
    {"negative dense layers", "deepseek_v3", "{'first_k_dense_replace':-1}", WEFT_E_RANGE,
     "\"first_k_dense_replace\" is -1"},
    {"dense layers as text", "qwen3_moe", "{'mlp_only_layers':['0']}", WEFT_E_INVALID,
     "\"mlp_only_layers\""},
    {"odd latent rope", "deepseek_v3", "{'qk_rope_head_dim':7}", WEFT_E_SHAPE,
     "\"qk_rope_head_dim\" comes to 7"},
    {"an indexer without its latent", "glm_moe_dsa", "{'q_lora_rank':null}", WEFT_E_INVALID,
     "\"q_lora_rank\" is null"},
    {"an indexer narrower than its rope", "glm_moe_dsa", "{'index_head_dim':4}", WEFT_E_SHAPE,
     "\"index_head_dim\" (4)"},
    {"nothing to share", "glm_moe_dsa", "{'indexer_types':['shared','full']}", WEFT_E_INVALID,
     "shared in layer 0"},
    {"a short pattern", "glm_moe_dsa", "{'indexer_types':'-','index_topk_pattern':'F'}",
     WEFT_E_INVALID, "\"index_topk_pattern\""},
    {"no logit scale", "granitemoe", "{'logits_scaling':0}", WEFT_E_RANGE, "\"logits_scaling\""},
    {"not causal", "qwen3", "{'is_causal':false}", WEFT_E_UNSUPPORTED, "\"is_causal\""},
    {"cross-attention", "gpt2", "{'add_cross_attention':true}", WEFT_E_UNSUPPORTED,
     "\"add_cross_attention\""},
    {"unknown activation", "gpt2", "{'activation_function':'mish'}", WEFT_E_UNSUPPORTED,
     "\"activation_function\" is \"mish\""},
    {"unknown old rope", "mistral", "{'rope_scaling':{'type':'dynamic','factor':2}}",
     WEFT_E_UNSUPPORTED, "rope_scaling: \"type\" is \"dynamic\""},
    {"unknown new rope", "qwen3", "{'rope_parameters':{'rope_type':'longrope'}}",
     WEFT_E_UNSUPPORTED, "rope_parameters: \"rope_type\" is \"longrope\""},
    {"rope of no kind", "mistral", "{'rope_scaling':{'factor':2}}", WEFT_E_INVALID,
     "rope_scaling: \"rope_type\" is missing"},
    {"rope without factor", "mistral", "{'rope_scaling':{'type':'linear'}}", WEFT_E_INVALID,
     "rope_scaling: \"factor\" is missing"},
    {"rope per layer type", "qwen3", "{'rope_parameters':{'full_attention':{}}}",
     WEFT_E_UNSUPPORTED, "\"full_attention\""},
    {"partial rope", "mistral", "{'partial_rotary_factor':0.5}", WEFT_E_UNSUPPORTED,
     "\"partial_rotary_factor\""},
    {"missing size", "mistral", "{'hidden_size':'-'}", WEFT_E_INVALID, "\"hidden_size\" is miss"},
    {"size as text", "mistral", "{'vocab_size':'211'}", WEFT_E_INVALID, "\"vocab_size\" must be"},
    {"no heads", "gpt2", "{'n_head':0}", WEFT_E_RANGE, "\"n_head\" is 0"},
    {"absurd depth", "mistral", "{'num_hidden_layers':1e9}", WEFT_E_RANGE, "\"num_hidden_layers\""},
    {"uneven groups", "mistral", "{'num_key_value_heads':3}", WEFT_E_SHAPE,
     "a multiple of \"num_key_value_heads\" (3)"},
    {"more heads than channels", "mistral", "{'num_attention_heads':128}", WEFT_E_SHAPE,
     "\"hidden_size\" (64) must be a multiple"},
    {"odd head", "qwen3", "{'head_dim':31}", WEFT_E_SHAPE, "\"head_dim\""},
    {"negative epsilon", "qwen3", "{'rms_norm_eps':-1}", WEFT_E_RANGE, "\"rms_norm_eps\""},
    {"epsilon of NaN", "qwen3", "{'rms_norm_eps':NaN}", WEFT_E_INVALID, "\"rms_norm_eps\""},
    {"a count of NaN", "deepseek_v3", "{'n_group':NaN}", WEFT_E_INVALID, "\"n_group\""},
    {"a null factor", "deepseek_v3", "{'routed_scaling_factor':null}", WEFT_E_INVALID,
     "\"routed_scaling_factor\""},
    {"unknown layer type without windows", "qwen3_moe",
     "{'layer_types':['chunked_attention','full_attention']}", WEFT_E_UNSUPPORTED,
     "\"layer_types\": entry 0"},
    {"too few layer types", "qwen3", "{'layer_types':['full_attention']}", WEFT_E_INVALID,
     "\"layer_types\" has 1 entries"},
    {"unknown layer type", "qwen3", "{'layer_types':['full_attention','linear_attention']}",
     WEFT_E_UNSUPPORTED, "\"layer_types\": entry 1"},
    {"end id as text", "qwen3", "{'eos_token_id':'</s>'}", WEFT_E_INVALID, "\"eos_token_id\""},
    {"other width", "mistral", "{'intermediate_size':96}", WEFT_E_SHAPE,
     "model.safetensors: tensor \"model.layers.0.mlp.gate_proj.weight\" has shape [112, 64] "
     "instead of [96, 64]"},
    {"other Conv1D width", "gpt2", "{'n_inner':96}", WEFT_E_SHAPE,
     "has shape [64, 256] instead of [64, 96]"},
    {"more layers", "llama_sharded", "{'num_hidden_layers':4}", WEFT_E_NOT_FOUND,
     "index.json: tensor \"model.layers.3.input_layernorm.weight\" is missing"},
    {"fewer layers", "mistral", "{'num_hidden_layers':1}", WEFT_E_SHAPE,
     "\"model.layers.1.input_layernorm.weight\" would go unused"},
    {"another architecture's weights", "qwen3", "{'model_type':'llama'}", WEFT_E_SHAPE,
     "_norm.weight\" would go unused"},
    {"unannounced bias", "llama_biased", "{'mlp_bias':false}", WEFT_E_SHAPE,
     "gate_proj.bias\" would go unused"},
    {"no head", "llama_tied_bf16", "{'tie_word_embeddings':false}", WEFT_E_NOT_FOUND,
     "\"lm_head.weight\" is missing"},
};

static void is_refused(void **state) {
    const bad_config *row = *state;
    const char *folder = copy_model(row->fixture, row->patch);
    weft_status status = try_to_open(folder);
    assert_contains(weft_status_message(status), text_of("%s/config.json", folder));
    assert_error(status, row->code, row->message);
}

/* Two patches that must give the same description. */
typedef struct equivalence {
    const char *name, *fixture, *first, *second;
} equivalence;

static const equivalence equivalences[] = {
    {"absent window", "mistral", "{'sliding_window':'-'}", "{'sliding_window':4096}"},
    {"null flags", "deepseek_v3", "{'norm_topk_prob':null,'rope_interleave':null}",
     "{'norm_topk_prob':false,'rope_interleave':false}"},
    {"null window", "mistral", "{'sliding_window':null}", "{'model_type':'llama'}"},
    {"mistral's layer types", "mistral", "{'layer_types':['full_attention','full_attention']}",
     "{'sliding_window':null}"},
    {"unused window", "qwen2_window_yarn", "{'use_sliding_window':false}",
     "{'sliding_window':null}"},
    {"layer types win", "qwen2_window_yarn", "{}",
     "{'max_window_layers':0,"
     "'layer_types':['full_attention','sliding_attention','sliding_attention']}"},
    {"implied heads", "llama_sharded", "{'num_key_value_heads':'-'}", "{'head_dim':16}"},
    {"implied yarn factor", "qwen2_window_yarn", "{}", "{'rope_scaling':{'factor':null}}"},
    {"yarn lengthens the context", "qwen2_window_yarn", "{}", "{'max_position_embeddings':128}"},
    {"either dtype key", "llama_sharded", "{}", "{'torch_dtype':'-','dtype':'float16'}"},
    {"gpt2 by common names", "gpt2", "{}", "{'n_embd':'-','hidden_size':64}"},
    {"mixtral's defaults", "mixtral", "{'rope_theta':'-','rms_norm_eps':'-'}",
     "{'rope_theta':1e6,'rms_norm_eps':1e-5,'sliding_window':null}"},
    {"either name for the experts", "qwen3_moe", "{}", "{'num_experts':'-','num_local_experts':4}"},
    {"a step between expert layers", "qwen3_moe", "{}",
     "{'mlp_only_layers':'-','decoder_sparse_step':2}"},
    {"gpt_oss alternates", "gpt_oss", "{}",
     "{'layer_types':['sliding_attention','full_attention']}"},
    {"gpt_oss defaults to yarn", "gpt_oss", "{'rope_scaling':'-','rope_theta':'-'}",
     "{'rope_scaling':'-','rope_parameters':{'rope_type':'yarn','rope_theta':150000,'factor':32,'"
     "truncate':false,'original_max_position_embeddings':4096}}"},
    {"MLP layer types win", "deepseek_v3", "{}",
     "{'first_k_dense_replace':0,'mlp_layer_types':['dense','sparse']}"},
    {"an indexer pattern", "glm_moe_dsa", "{}", "{'indexer_types':'-','index_topk_pattern':'FS'}"},
    {"an indexer period", "glm_moe_dsa", "{}",
     "{'indexer_types':'-','index_topk_freq':2,'index_skip_topk_offset':1}"},
    {"unknown keys", "qwen3", "{}", "{'pretraining_tp':2,'format':'pt','inputs':1e30}"},
};

static const char *description_after(const char *fixture, const char *patch) {
    return read_whole(save_description(copy_model(fixture, patch), "{'checkpoint':'-','eos':'-'}"));
}

static void are_equivalent(void **state) {
    const equivalence *row = *state;
    assert_string_equal(description_after(row->fixture, row->first),
                        description_after(row->fixture, row->second));
}

static weft_outputs *score_with_rope(const char *patch) {
    return score_tokens(copy_model("llama_biased", patch), defaults, 200);
}

static void every_rope_spelling_gives_the_same_logits(void **state) {
    (void)state;
    static const char *const kinds[] = {
        "'linear','factor':3",
        "'yarn','factor':4,'original_max_position_embeddings':128",
        "'llama3','factor':8,'low_freq_factor':1,'high_freq_factor':4,"
        "'original_max_position_embeddings':64",
    };
    static const char *const spellings[][2] = {
        {"{'rope_theta':500,'rope_scaling':{'type':'-','rope_type':", "}}"},
        {"{'rope_theta':'-','rope_scaling':{'rope_theta':500,'type':", "}}"},
        {"{'rope_theta':500,'rope_scaling':null,'rope_parameters':{'type':", "}}"},
        {"{'rope_theta':'-','rope_scaling':'-','rope_parameters':{'rope_type':",
         ",'rope_theta':500}}"},
    };
    for (size_t k = 0; k < WEFT_COUNT(kinds); k++) {
        weft_outputs *first =
            score_with_rope(text_of("{'rope_theta':500,'rope_scaling':{'type':%s}}", kinds[k]));
        for (size_t s = 0; s < WEFT_COUNT(spellings); s++)
            assert_true(same_logits(first, score_with_rope(text_of("%s%s%s", spellings[s][0],
                                                                   kinds[k], spellings[s][1]))));
        assert_false(same_logits(first, score_with_rope("{'rope_theta':500,'rope_scaling':null}")));
        assert_false(
            same_logits(first, score_with_rope(text_of("{'rope_scaling':{'type':%s}}", kinds[k]))));
        weft_outputs_destroy(first);
    }
}

/* Widening is exact, so the logits must not move, though gate and up now differ in dtype. */
static void dtypes_may_be_mixed(void **state) {
    (void)state;
    static const char name[] = "model.layers.1.mlp.up_proj.weight";
    const char *folder = copy_model("llama_biased", "{}");
    weft_outputs *before = score_tokens(folder, defaults, 9);
    weft_safetensors *file = open_tensors(text_of("%s/model.safetensors", folder));
    const DLTensor *narrow = tensor_in(file, name);
    float values[40 * 64];
    weft_convert(WEFT_F32, values, WEFT_BF16, narrow->data, 1, WEFT_COUNT(values));
    weft_tensor wide = weft_host_tensor_of(name, WEFT_F32, values, narrow->shape, 2);
    replace_tensor(folder, name, &wide.tensor);
    assert_true(same_logits(before, score_tokens(folder, defaults, 9)));

    wide.tensor.dtype = weft_dtype_to_dlpack(WEFT_I32);
    replace_tensor(folder, name, &wide.tensor);
    assert_error(try_to_open(folder), WEFT_E_UNSUPPORTED, "up_proj.weight\" is I32");
    weft_safetensors_destroy(file);
    weft_outputs_destroy(before);
}

static void a_tied_pair_may_go_by_either_name(void **state) {
    (void)state;
    const char *folder = copy_model("llama_tied_bf16", "{}");
    weft_outputs *before = score_tokens(folder, defaults, 9);
    weft_safetensors *file = open_tensors(text_of("%s/model.safetensors", folder));
    replace_tensor(folder, "lm_head.weight", tensor_in(file, "model.embed_tokens.weight"));
    assert_true(same_logits(before, score_tokens(folder, defaults, 9)));
    replace_tensor(folder, "model.embed_tokens.weight", NULL);
    assert_true(same_logits(before, score_tokens(folder, defaults, 9)));
    weft_safetensors_destroy(file);
    weft_outputs_destroy(before);
}

static void a_head_of_its_own_beats_the_config(void **state) {
    (void)state;
    weft_outputs *untied = score_tokens(copy_model("mistral", "{}"), defaults, 9);
    assert_true(same_logits(
        untied, score_tokens(copy_model("mistral", "{'tie_word_embeddings':true}"), defaults, 9)));
    weft_outputs_destroy(untied);
}

static void deepseek_leaves_further_layers_and_shared_indexers_alone(void **state) {
    (void)state;
    assert_ok(try_to_open(copy_model("deepseek_v3", "{'num_hidden_layers':1}")));
    assert_ok(try_to_open(
        copy_model("deepseek_v32_fp8", "{'model_type':'glm_moe_dsa','index_topk_pattern':'FS'}")));
    assert_error(try_to_open(copy_model("deepseek_v3", "{'n_shared_experts':0}")), WEFT_E_SHAPE,
                 "would go unused");
}

static void damaged_shards_are_named(void **state) {
    (void)state;
    const char *folder = copy_model("llama_sharded", "{}");
    const char *index = text_of("%s/model.safetensors.index.json", folder);
    const char *shard = text_of("%s/model-00002-of-00004.safetensors", folder);
    patch_json(index, "{'weight_map':{'model.norm.weight':'model-00002-of-00004.safetensors'}}");
    assert_error(try_to_open(folder), WEFT_E_NOT_FOUND,
                 text_of("%s: tensor \"model.norm.weight\" is missing", shard));
    require(truncate(shard, 5000) == 0);
    assert_error(try_to_open(folder), WEFT_E_INVALID, text_of("%s: tensor", shard));
    require(remove(shard) == 0);
    assert_error(try_to_open(folder), WEFT_E_NOT_FOUND, shard);
}

static void no_name_leads_out_of_the_folder(void **state) {
    (void)state;
    const char *folder = copy_model("llama_sharded", "{}");
    const char *index = text_of("%s/model.safetensors.index.json", folder);
    const char *shard = text_of("%s/model-00002-of-00004.safetensors", folder);
    const char *blob = text_of("%s/../blob", folder);
    require(rename(shard, blob) == 0 && symlink("../blob", shard) == 0);
    assert_ok(try_to_open(folder)); /* As in the hub's cache. */
    const char *names[] = {"../blob", blob, "./../blob", "", ".."};
    for (size_t i = 0; i < WEFT_COUNT(names); i++) {
        const char *text = text_of("{\"weight_map\": {\"x\": \"%s\"}}", names[i]);
        assert_ok(weft_file_write(index, text, strlen(text)));
        assert_error(try_to_open(folder), WEFT_E_INVALID, folder);
    }
}

static void a_folders_config_names_no_checkpoint_outside_it(void **state) {
    (void)state;
    const char *weights = copy_model("gpt2", "{}");
    const char *paths[] = {weights, text_of("./../%s", strrchr(weights, '/') + 1)};
    for (size_t i = 0; i < WEFT_COUNT(paths); i++) {
        const char *file = save_description(weights, text_of("{'checkpoint':'%s'}", paths[i]));
        const char *folder = text_of("%.*s", (int)(strrchr(file, '/') - file), file);
        const char *config = text_of("%s/config.json", folder);
        require(rename(file, config) == 0);
        assert_error(try_to_open(folder), WEFT_E_INVALID, "outside the model's folder");
        assert_ok(try_to_open(config));
    }
}

static void paths_that_are_no_model_are_explained(void **state) {
    (void)state;
    const char *graph = write_scratch("graph.json", "{\"format\": \"weft-graph/1\"}");
    const char *weights = fixture_path("gpt2", "model/model.safetensors");
    assert_error(try_to_open(graph), WEFT_E_INVALID, "a graph, not a model");
    assert_error(try_to_open(weights), WEFT_E_INVALID, "name the folder");
    assert_error(try_to_open(scratch_path("")), WEFT_E_NOT_FOUND, "config.json");
    assert_error(try_to_open(write_scratch("cut.json", "{")), WEFT_E_INVALID,
                 "cut.json: not valid");

    bool is_model = true;
    assert_ok(weft_model_probe(graph, &is_model));
    assert_false(is_model);
    const char *models[] = {fixture_path("gpt2", "model"),
                            fixture_path("gpt2", "model/config.json"),
                            source_path("examples/tiny-llama.json")};
    for (size_t i = 0; i < WEFT_COUNT(models); i++) {
        assert_ok(weft_model_probe(models[i], &is_model));
        assert_true(is_model);
    }
    assert_error(weft_model_probe(scratch_path("absent"), &is_model), WEFT_E_NOT_FOUND, "absent");
}

/* A large file is probed by a shortcut. */
static void the_format_outranks_other_members_at_any_size(void **state) {
    (void)state;
    static const struct {
        const char *members;
        bool is_model;
    } files[] = {{"'model_type':'llama','format':'weft-graph/1'", false},
                 {"'nodes':[],'format':'weft-model/1'", true},
                 {"'nodes':[],'model_type':'llama'", true},
                 {"'nodes':[]", false}};
    for (size_t i = 0; i < WEFT_COUNT(files); i++)
        for (int padding = 0; padding <= 1 << 21; padding += 1 << 21) {
            const char *path = write_scratch(
                "either.json",
                text_of("{%s}%*s", with_double_quotes(files[i].members), padding, ""));
            bool is_model = !files[i].is_model;
            assert_ok(weft_model_probe(path, &is_model));
            assert_int_equal(is_model, files[i].is_model);
            assert_error(try_to_open(path), WEFT_E_INVALID,
                         is_model ? "either.json: " : "a graph, not a model");
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rope_spelling_gives_the_same_logits),
        cmocka_unit_test(dtypes_may_be_mixed),
        cmocka_unit_test(a_tied_pair_may_go_by_either_name),
        cmocka_unit_test(a_head_of_its_own_beats_the_config),
        cmocka_unit_test(deepseek_leaves_further_layers_and_shared_indexers_alone),
        cmocka_unit_test(damaged_shards_are_named),
        cmocka_unit_test(no_name_leads_out_of_the_folder),
        cmocka_unit_test(a_folders_config_names_no_checkpoint_outside_it),
        cmocka_unit_test(paths_that_are_no_model_are_explained),
        cmocka_unit_test(the_format_outranks_other_members_at_any_size),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    failures += RUN_TABLE(equivalences, are_equivalent);
    return failures + RUN_TABLE(bad_configs, is_refused);
}
