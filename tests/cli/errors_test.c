/* A failure is one line on standard error, with status 1, or 2 for bad usage, and no output. */
#include "tests/cli/samples.h"

#include <string.h>
#include <unistd.h>

typedef struct failure {
    const char *name, *arguments;
    int status;
    const char *says[2];
} failure;

#define TO_OUT " --output out --device reference"
#define SCORE(model) "run " model " --inputs tokens.safetensors" TO_OUT
#define RUN(graph) "run " graph " --inputs tensors.safetensors" TO_OUT
#define GENERATE(rest) "generate " rest " --device reference"

static const failure failures[] = {
    {"unknown command", "frobnicate", 2, {"unknown command \"frobnicate\"", "weft --help"}},
    {"nothing to train on", "train model", 2, {"--data PREFIX or --batch FILE"}},
    {"one beta", "train model --data set --betas 0.9", 2, {"--betas"}},
    {"nowhere to resume", "train model --data set --resume", 2, {"need --out"}},
    {"no steps to profile", "train model --data set --profile-steps 3:3 --trace t", 2, {"A:B"}},
    {"missing data set", "train model --data none", 1, {"none.idx"}},
    {"training over the model",
     "train model --batch tokens.safetensors --out model --device reference",
     1,
     {"already holds a model"}},
    {"gradients of generation", "generate model --grad", 2, {"--grad does not apply"}},
    {"gradients without labels",
     "run model --grad --inputs unlabelled.safetensors" TO_OUT,
     1,
     {"\"labels\" is missing"}},
    {"two batches to check",
     "check model --inputs tokens.safetensors --tokens 3",
     2,
     {"either --inputs"}},
    {"too long to check", "check model --tokens 33 --device reference", 1, {"exceed the context"}},
    {"no temperature", "generate model --temperature=0", 2, {"--temperature"}},
    {"top-p above one", "generate model --top-p 1.5", 2, {"--top-p"}},
    {"greedy sampling", "generate model --ids 1 --greedy --sample", 2, {"exclude each other"}},
    {"saving no cache", "generate model --ids 1 --no-cache --save-cache out", 2, {"--no-cache"}},
    {"a cache over the prompt",
     "generate model --prompt-file long.txt --save-cache long.txt",
     2,
     {"would overwrite long.txt"}},
    {"a trace over the ids",
     "eval model --ids-file long.txt --trace ./long.txt",
     2,
     {"would overwrite"}},
    {"two new files in one",
     "generate model --ids 1 --save-cache out --output ./out",
     2,
     {"would overwrite"}},
    {"a cache over the weights",
     GENERATE("model --ids 1 --save-cache model/model.safetensors"),
     2,
     {"part of the model"}},
    {"a special stop", GENERATE("model --ids 1 --stop '</s>'"), 1, {"special token"}},
    {"two lists of ids", GENERATE("model --ids-file lists.txt"), 1, {"lists.txt", "line 2"}},
    {"id to score", "eval model --ids 1,400 --device reference", 1, {"--ids: the id 400"}},
    {"FP8 in generation", "generate model --ids 1 --fp8 current", 2, {"--fp8 does not apply"}},
    {"FP8 in a timing of it", "bench model --fp8 current", 2, {"--fp8 needs --grad"}},
    {"FP8 in chunks", "eval model --ids 1,2 --fp8 mxfp8 --chunk-size 1", 2, {"--window"}},
    {"FP8 without a recipe", "train model --fp8-forward-only", 2, {"needs --fp8"}},
    {"nothing to evaluate", "eval model", 2, {"--text"}},
    {"unknown mode",
     RUN("graph.json") " --cp-mode star",
     2,
     {"star is not supported", "all-gather"}},
    {"unknown option", "run --fast", 2, {"unknown option --fast", "weft run --help"}},
    {"another command's option", "describe model --ids 1", 2, {"--ids does not apply"}},
    {"no value", "run graph.json --inputs", 2, {"--inputs needs a value"}},
    {"a value for a flag", "tokenize model --json=no", 2, {"--json takes no value"}},
    {"no ranks", RUN("graph.json") " --cp 0", 2, {"--cp takes a whole number from 1"}},
    {"not a number", "generate model --max-new-tokens 1e3", 2, {"--max-new-tokens", "\"1e3\""}},
    {"no penalty", "generate model --repetition-penalty nan", 2, {"--repetition-penalty"}},
    {"unknown device", "run graph.json --device tpu", 2, {"--device tpu", "cpu|cuda"}},
    {"no model", "generate --ids 1", 2, {"generate needs a MODEL"}},
    {"two models", "describe model bare", 2, {"unexpected argument \"bare\""}},
    {"no prompt", "generate model", 2, {"--prompt"}},
    {"no output", "run graph.json --inputs tensors.safetensors", 2, {"--output"}},
    {"malformed ids", GENERATE("model --ids 1,,2"), 2, {"--ids", "\",2\""}},
    {"malformed dim", "compile graph.json --dim S", 2, {"NAME=N"}},
    {"nothing to compile", "compile graph.json --device reference", 2, {"no kernels"}},
    {"no card named", "compile graph.json --device cuda", 2, {"--target"}},
    {"no inputs to time", "bench graph.json", 2, {"--inputs"}},

    {"truncated checkpoint",
     SCORE("truncated"),
     1,
     {"truncated/model.safetensors", "is truncated at 20000; save or download it again"}},
    {"mismatched checkpoint", SCORE("wider"), 1, {"wider/", "_proj.weight"}},
    {"no checkpoint", GENERATE("empty --ids 1"), 1, {"empty", "model.safetensors"}},
    {"unknown architecture", SCORE("mamba"), 1, {"mamba/config.json", "model_type"}},
    {"graph that is not JSON", RUN("cut.json"), 1, {"cut.json", "line 1"}},
    {"unknown operator", RUN("odd.json"), 1, {"odd.json", "\"twirl\""}},
    {"missing graph", RUN("none.json"), 1, {"none.json: No such file"}},
    {"missing tensor", SCORE("graph.json"), 1, {"tokens.safetensors", "\"w\""}},
    {"missing ids", RUN("model"), 1, {"tensors.safetensors", "input_ids"}},
    {"inputs of another kind", "run graph.json --inputs cut.json" TO_OUT, 1, {"cut.json"}},
    {"id in a file", "run model --inputs far" TO_OUT, 1, {"far: input_ids", "vocabulary"}},
    {"id in a prompt", GENERATE("model --ids 1,400"), 1, {"400", "vocabulary"}},
    {"negative id", GENERATE("model --ids -1"), 1, {"--ids", "vocabulary"}},
    {"huge id", GENERATE("model --ids 4294967297"), 1, {"4294967297", "vocabulary"}},
    {"long prompt", GENERATE("model --prompt-file long.txt"), 1, {"long.txt", "context"}},
    {"long benchmark", "bench model --prompt-tokens 99 --device reference", 1, {"--prompt-tokens"}},
    {"empty prompt", GENERATE("model --prompt ''"), 1, {"--prompt: the prompt is empty"}},
    {"missing prompt", GENERATE("model --prompt-file none"), 1, {"none: cannot open"}},
    {"prompt in Latin-1", "tokenize model --prompt-file latin.txt", 1, {"latin.txt", "not UTF-8"}},
    {"prompt in UTF-16", "tokenize model --prompt-file wide.txt", 1, {"wide.txt", "UTF-16"}},
    {"missing cache", GENERATE("model --ids 1 --load-cache none"), 1, {"none", "No such file"}},
    {"no folder for the cache", GENERATE("model --ids 1 --save-cache none/out"), 1, {"none/out"}},
    {"a stop without text", GENERATE("bare --ids 1 --stop x"), 1, {"--stop needs a tokenizer"}},
    {"one token to score", "eval model --ids 1 --device reference", 1, {"two tokens"}},
    {"no tokenizer", GENERATE("bare --prompt x"), 1, {"bare/tokenizer.json", "--ids"}},
    {"missing driver", RUN("graph.json") " --device cuda", 1, {WEFT_WITH_CUDA ? "CUDA" : "cuda"}},
    {"uncached model", "describe org/name", 1, {"org/name", "not in the cache"}},
    {"unknown dim", "compile graph.json --dim T=4", 1, {"graph.json", "T=4"}},
    {"no folder for the output", RUN("graph.json") " --output none/out", 1, {"none/out"}},
    {"full output", "describe model >/dev/full", 1, {"standard output"}},
};

static void fails_clearly(void **state) {
    const failure *row = *state;
    outcome result = invoke("%s", row->arguments);
    for (size_t i = 0; i < WEFT_COUNT(row->says) && row->says[i]; i++)
        assert_contains(result.err, row->says[i]);
    assert_int_equal(result.status, row->status);
    assert_true(strncmp(result.err, "weft: ", 6) == 0);
    assert_string_equal(strchr(result.err, '\n'), "\n");
    assert_string_equal(result.out, "");
    assert_false(scratch_exists("out"));
}

static void write_bad_samples(void) {
    write_config("truncated", "{}");
    write_weights("truncated");
    require(truncate(scratch_path("truncated/model.safetensors"), 20000) == 0);
    write_config("wider", "{\"intermediate_size\": 32}");
    write_weights("wider");
    write_config("empty", "{}");
    write_config("mamba", "{\"model_type\": \"mamba\"}");
    write_tokens("far", (int32_t[]){1, 2, 400, 3});
    write_scratch("cut.json", "{\"format\": \"weft-graph/1\", \"inputs\": [");
    write_scratch("odd.json", "{\"format\": \"weft-graph/1\", \"inputs\": [], \"outputs\": [\"y\"],"
                              "\"nodes\": [{\"op\": \"twirl\", \"inputs\": {}, \"outputs\": {}}]}");
    write_scratch("long.txt", text_of("%040d", 0));
    write_scratch("lists.txt", "1,2\n3,4\n");
    write_scratch("latin.txt", "caf\xE9");
    write_scratch("wide.txt", "\xFF\xFEx");
}

int main(void) {
    setenv("CUDA_VISIBLE_DEVICES", "-1", 1); /* Where there is a driver, it finds no card. */
    write_samples();
    write_bad_samples();
    return RUN_TABLE(failures, fails_clearly);
}
