/* What a description may not say. Each row patches one of the examples. */
#include "tests/models/edit.h"

typedef struct bad_description {
    const char *name, *patch;
    weft_code code;
    const char *message;
} bad_description;

static const bad_description of_llama[] = {
    {"later format", "{'format':'weft-model/2'}", WEFT_E_UNSUPPORTED, "\"format\" is"},
    {"no format", "{'format':'-'}", WEFT_E_INVALID, "\"format\" is missing"},
    {"unknown field", "{'depth':4}", WEFT_E_INVALID, "unknown field \"depth\""},
    {"unknown field of a part", ATTENTION("'drain':'x'"), WEFT_E_INVALID,
     "layers[0]: attention: unknown field \"drain\""},
    {"unknown field of a projection", FEED_FORWARD("'up':{'bais':'x'}"), WEFT_E_INVALID,
     "feed_forward: up: unknown field \"bais\""},
    {"field of another scaling",
     ATTENTION("'rope':{'scaling':{'type':'linear','factor':2,"
               "'beta_fast':8}}"),
     WEFT_E_INVALID, "rope: scaling: unknown field \"beta_fast\""},
    {"unknown part", FEED_FORWARD("'type':'other'"), WEFT_E_UNSUPPORTED, "\"type\" is \"other\""},
    {"missing norm", ATTENTION("'norm':'-'"), WEFT_E_INVALID, "attention: \"norm\" is missing"},
    {"missing projection", ATTENTION("'k':'-'"), WEFT_E_INVALID, "\"k\" is missing"},
    {"two projections", ATTENTION("'qkv':{'weight':'x'}"), WEFT_E_INVALID, "not both"},
    {"biased rms norm", "{'final_norm':{'bias':'x'}}", WEFT_E_INVALID, "final_norm: an rms norm"},
    {"uneven groups", ATTENTION("'kv_heads':3"), WEFT_E_SHAPE, "\"kv_heads\" (3)"},
    {"empty window", ATTENTION("'window':0"), WEFT_E_RANGE, "\"window\" is 0"},
    {"odd rope", ATTENTION("'rope':{'width':7}"), WEFT_E_SHAPE, "rope: \"width\" is 7"},
    {"values of no width", ATTENTION("'value_width':0"), WEFT_E_RANGE, "\"value_width\" is 0"},
    {"interleaving two tensors", FEED_FORWARD("'interleaved':true"), WEFT_E_INVALID,
     "needs \"gate_up\""},
    {"a clamp without a gate", FEED_FORWARD("'activation':'clamped','gate':'-'"), WEFT_E_INVALID,
     "clamped needs \"gate\""},
    {"a limit without a clamp", FEED_FORWARD("'limit':7"), WEFT_E_INVALID,
     "need the activation clamped"},
    {"unknown quantisation", "{'quantisation':{'type':'int4'}}", WEFT_E_UNSUPPORTED,
     "quantisation: \"type\" is \"int4\""},
    {"half a block", "{'quantisation':{'type':'fp8','block':[128]}}", WEFT_E_INVALID,
     "\"block\" must be"},
    {"unused tensors by number", "{'allow_unused':[3]}", WEFT_E_INVALID, "\"allow_unused\""},
    {"layer without a group", "{'layers':{'indices':[0,1,3]}}", WEFT_E_INVALID, "for layer 2"},
    {"layer twice", "{'layers':{'indices':[0,1,1]}}", WEFT_E_INVALID, "lists layer 1"},
    {"layer out of range", "{'layers':{'indices':[4]}}", WEFT_E_RANGE, "from 0 to 3"},
    {"one tensor in two shapes", "{'head':{'weight':'model.norm.weight'}}", WEFT_E_SHAPE,
     "\"model.norm.weight\" is used twice"},
};

static const bad_description of_sparse_experts[] = {
    {"a window and an indexer", ATTENTION("'window':8"), WEFT_E_UNSUPPORTED,
     "\"window\" or \"indexer\""},
    {"nothing to share", ATTENTION("'indexer':'shared'"), WEFT_E_INVALID,
     "no earlier layer has one"},
    {"an indexer as a flag", ATTENTION("'indexer':true"), WEFT_E_INVALID,
     "an object or \"shared\""},
    {"no keys to pick", ATTENTION("'indexer':{'top_k':0}"), WEFT_E_RANGE,
     "indexer: \"top_k\" is 0"},
    {"sinks without values", ATTENTION("'sinks':{'values':'-'}"), WEFT_E_INVALID,
     "sinks: \"values\" is missing"},
    {"a bias that cannot be absorbed", ATTENTION("'kv_up':{'bias':'x'}"), WEFT_E_UNSUPPORTED,
     "\"kv_up\""},
    {"a query latent of no width", ATTENTION("'q_latent_width':'-'"), WEFT_E_INVALID,
     "need \"q_latent_width\""},
    {"a rope wider than its channels", ATTENTION("'rope':{'width':32}"), WEFT_E_RANGE,
     "rope: \"width\" is 32"},
    {"uneven expert groups", FEED_FORWARD("'routing':{'groups':3}"), WEFT_E_SHAPE,
     "routing: \"groups\" (3) must divide"},
    {"too few eligible experts", FEED_FORWARD("'routing':{'groups':8,'top_groups':1}"),
     WEFT_E_RANGE, "routing: \"top_k\" is 2"},
    {"unknown score", FEED_FORWARD("'routing':{'score':'tanh'}"), WEFT_E_UNSUPPORTED,
     "\"score\" is \"tanh\""},
    {"two gates", FEED_FORWARD("'gate':{'weight':'x'}"), WEFT_E_INVALID, "not both"},
    {"unknown field of the shared experts", FEED_FORWARD("'shared':{'experts':2}"), WEFT_E_INVALID,
     "shared: unknown field \"experts\""},
};

static void check_refusal(const char *example, const bad_description *row) {
    const char *path = save_description(source_path(example), row->patch);
    weft_status status = try_to_open(path);
    assert_contains(weft_status_message(status), path);
    assert_error(status, row->code, row->message);
}

static void llama_is_refused(void **state) {
    check_refusal("examples/tiny-llama.json", *state);
}

static void sparse_experts_are_refused(void **state) {
    check_refusal("examples/sink-sparse-moe.json", *state);
}

int main(void) {
    int failures = RUN_TABLE(of_llama, llama_is_refused);
    return failures + RUN_TABLE(of_sparse_experts, sparse_experts_are_refused);
}
