/* Past each limit the command refuses, and names it, within 4 GB of address space. */
#include "base/limits.h"
#include "tests/cli/samples.h"

#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>
#include <weft/graph.h>

/* A file is `head`, `count` times `piece`, and `tail`, with ' for ". A # in the piece is its
 * number. Without a piece, the file has `count` zero bytes. */
typedef struct excess {
    const char *name, *command, *file;
    const char *head, *piece;
    int64_t count;
    const char *tail, *says;
} excess;

#define GRAPH "compile big.json", "big.json"
#define MODEL "describe big.json --random-weights 1", "big.json"
#define INDEX "describe sharded", "sharded/model.safetensors.index.json"
#define TOKENIZER "tokenize tokenizer.json --prompt a", "tokenizer.json"
#define GRAPH_HEAD "{'format':'weft-graph/1','inputs':["
#define EXPERTS                                                                     \
    "{'model_type':'mixtral','vocab_size':8,'hidden_size':8,'intermediate_size':8," \
    "'num_attention_heads':1,'num_key_value_heads':1,'num_experts_per_tok':1,"
#define BPE "{'model':{'type':'BPE','vocab':{'a':0},'merges':[]},"
#define DECODED BPE "'decoder':{'type':'Fuse'},"
#define DOUBLE "{'type':'Replace','pattern':{'String':'a'},'content':'aa'}"
#define SPELL "{'type':'ByteLevel','add_prefix_space':false,'use_regex':false}"

static const excess excesses[] = {
    {"file size", GRAPH, "{", NULL, WEFT_MAX_JSON_BYTES + 1, "", "limit of 134217728 bytes"},
    {"nesting", GRAPH, "{'a':", "[", WEFT_MAX_JSON_DEPTH, "", "limit of 128 levels"},
    {"nodes", GRAPH, GRAPH_HEAD "],'nodes':[", "{},", WEFT_MAX_NODES, "{}]}",
     "\"nodes\" has more than the limit of 131072"},
    {"named dims", GRAPH, GRAPH_HEAD, "{'name':'x#','dtype':'f32','shape':['d#']},",
     WEFT_MAX_NAMED_DIMS + 1, "{}]}", "limit of 256 named dims"},
    {"a value's name", GRAPH, GRAPH_HEAD "{'dtype':'f32','shape':[],'name':'", "x",
     WEFT_MAX_GRAPH_NAME_BYTES + 1, "'}]}", "limit of 4096 bytes"},

    {"layers", MODEL, EXPERTS "'num_hidden_layers':2049}", "", 0, "", "from 1 to 2048"},
    {"experts", MODEL, EXPERTS "'num_hidden_layers':1,'num_local_experts':1e9}", "", 0, "",
     "from 1 to 16384"},
    {"tensors of a model", MODEL, EXPERTS "'num_hidden_layers':2048,'num_local_experts':16384}", "",
     0, "", "limit of 1048576 tensors"},
    {"frequencies", MODEL,
     EXPERTS "'num_hidden_layers':1,'head_dim':65536,'rope_scaling':{'rope_type':'linear',"
             "'factor':2}}",
     "", 0, "", "the limit is 4096"},
    {"a tensor's name", MODEL, "{'format':'weft-model/1','head':{'weight':'", "w",
     WEFT_MAX_TENSOR_NAME_BYTES + 1, "'}}", "limit of 512 bytes"},
    {"tensors of an index", INDEX, "{'weight_map':{", "'':0,", WEFT_MAX_TENSORS, "'':0}}",
     "\"weight_map\" has more than the limit of 1048576"},
    {"shards", INDEX, "{'weight_map':{", "'t#':'f#',", WEFT_MAX_SHARDS, "'t':'f'}}",
     "limit of 16384 files"},

    {"a tokenizer's size", TOKENIZER, "{", NULL, WEFT_MAX_JSON_BYTES + 1, "", "limit of 134217728"},
    {"an id", TOKENIZER, "{'decoder':{'type':'Fuse'},'model':{'vocab':{'a':1e9},'merges':[]}}", "",
     0, "", "from 0 to 16777215"},
    {"an added token", TOKENIZER, DECODED "'added_tokens':[{'content':'", "a",
     WEFT_MAX_ADDED_TOKEN_BYTES + 1, "'}]}", "limit of 1024 bytes"},
    {"a template", TOKENIZER,
     DECODED "'post_processor':{'type':'TemplateProcessing','special_tokens':{'s':{'ids':[0,0]}},"
             "'single':[",
     "{'SpecialToken':{'id':'s'}},", WEFT_MAX_TEMPLATE_IDS / 2 + 1, "{'Sequence':{}}]}}",
     "limit of 1024 ids"},
    {"steps", TOKENIZER, DECODED "'normalizer':{'type':'Sequence','normalizers':[",
     "{'type':'NFC'},", WEFT_MAX_SECTION_STEPS, "{'type':'NFC'}]}}", "limit of 64 steps"},
    {"a normalizer's growth", TOKENIZER, DECODED "'normalizer':{'type':'Sequence','normalizers':[",
     DOUBLE ",", 6, DOUBLE "]}}", "limit of 64 times"},
    {"a pre-tokenizer's growth", TOKENIZER,
     BPE "'pre_tokenizer':{'type':'Sequence','pretokenizers':[", SPELL ",", 6, SPELL "]}}",
     "limit of 64 times"},
    {"a decoder's growth", TOKENIZER, BPE "'decoder':{'type':'Sequence','decoders':[", DOUBLE ",",
     6, DOUBLE "]}}", "limit of 64 times"},

    {"a prompt", "tokenize model --prompt-file big.txt", "big.txt", "Once upon", NULL,
     WEFT_MAX_TEXT_BYTES + 1, "", "limit of 128 MiB"},
    {"a line", "pack model --input big.txt --format lines --output out", "big.txt",
     "A line that starts as any text would, and then goes on for longer than any should", NULL,
     2 * (int64_t)WEFT_MAX_TEXT_BYTES, "", "line 1: longer than the limit of 128 MiB"},
    {"values", "pack model --input big.jsonl --output out", "big.jsonl", "{'text':'a'}\n{'a':[",
     "[[[]]],", WEFT_MAX_JSON_VALUES / 4, "0]}", "limit of 4194304 JSON values"},
    {"an event", "report big.json", "big.json", "[{'name':'", "xxxxxxxx", WEFT_MAX_EVENT_BYTES / 8,
     "'}]", "longer than 1048576 bytes"},
};

static void write_piece(FILE *file, const char *piece, int64_t number) {
    for (; *piece; piece++)
        if (*piece == '#')
            fprintf(file, "%lld", (long long)number);
        else
            putc_unlocked(*piece == '\'' ? '"' : *piece, file);
}

static void is_refused(void **state) {
    const excess *row = *state;
    const char *path = write_scratch(row->file, "");
    FILE *file = fopen(path, "w");
    require(file);
    write_piece(file, row->head, 0);
    for (int64_t i = 0; row->piece && i < row->count; i++)
        write_piece(file, row->piece, i);
    write_piece(file, row->tail, 0);
    require(fclose(file) == 0);
    require(row->piece || truncate(path, row->count) == 0);
    outcome result = invoke("%s", row->command);
    assert_contains(result.err, row->says);
    assert_int_equal(result.status, 1);
}

static void a_built_graph_has_the_same_limit(void **state) {
    (void)state;
    weft_graph *graph = NULL;
    assert_ok(weft_graph_create(&graph));
    weft_value x = weft_graph_input(graph, "x", WEFT_F32, NULL, 0);
    for (int i = 0; i < WEFT_MAX_NODES; i++)
        x = WEFT_APPLY(graph, "identity", WEFT_IN("x", x));
    assert_int_not_equal(x, WEFT_NO_VALUE);
    WEFT_APPLY(graph, "identity", WEFT_IN("x", x));
    assert_error(weft_graph_check(graph), WEFT_E_RANGE, "limit of 131072 nodes");
    weft_graph_destroy(graph);
}

/* Its optimizer's file could not be opened again. */
static void a_checkpoint_is_refused_before_training(void **state) {
    (void)state;
    write_config(
        "many",
        "{\"model_type\": \"mixtral\", \"num_local_experts\": 16384, \"num_hidden_layers\": 6}");
    write_scratch("text.txt", "Once upon a time");
    succeed("pack model --input text.txt --output words");
    outcome result = invoke("train many --random-weights 1 --data words --seq-len 2 --out never "
                            "--device reference");
    assert_contains(result.err, "checkpoints could not be saved");
    assert_contains(result.err, "limit of 4194304 JSON values");
    assert_int_equal(result.status, 1);
}

/* Kimi-K2 has 384 experts, and with their scales about 140,000 tensors. */
static void the_largest_models_are_within_them(void **state) {
    (void)state;
    json_t *config = NULL;
    assert_ok(weft_json_read(source_path("examples/deepseek-v3.2.json"), &config));
    require(json_object_set_new(config, "n_routed_experts", json_integer(384)) == 0);
    require(json_dump_file(config, scratch_path("kimi.json"), 0) == 0);
    json_decref(config);
    assert_contains(succeed("describe kimi.json"), "\"experts\": 384");
}

int main(void) {
#if !defined __SANITIZE_ADDRESS__ && !defined __SANITIZE_THREAD__ /* They reserve terabytes. */
    const struct rlimit cap = {4000000000, 4000000000};
    require(setrlimit(RLIMIT_AS, &cap) == 0);
#endif
    write_samples();
    write_config("sharded", "{}");
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_built_graph_has_the_same_limit),
                                       cmocka_unit_test(a_checkpoint_is_refused_before_training),
                                       cmocka_unit_test(the_largest_models_are_within_them)};
    return RUN_TABLE(excesses, is_refused) + cmocka_run_group_tests(tests, NULL, NULL);
}
