/* Each call of each scenario fails in turn: see docs/faults.md. */
#include "tests/faults/scenarios.h"
#include "tests/faults/sweep.h"

#include <string.h>

#define MODEL(name) "fixtures/models/" name "/model"

/* The cheap ones come first, since a later scenario leaves out the sites that they have tried. */
static const scenario on_reference[] = {
    {"a graph file", copy_graph, .input = "layer.json"},
    {"a built graph", copy_graph},
    {"one node", run_graph, 1, "scaling.json", "verify compare"},
    {"a traced layer", run_graph, 2, "layer.json", "gradients trace", 1e-5},
    {"forward and backward", run_graph, 2, "layer.json", "gradients split ring", 1e-5},
    {"a sharded checkpoint", describe, .input = MODEL("llama_sharded")},
    {"a quantised checkpoint", describe, .input = MODEL("deepseek_v32_fp8")},
    {"GPT-2's config", describe, .input = MODEL("gpt2")},
    {"gpt-oss's config", describe, .input = MODEL("gpt_oss_mxfp4")},
    {"a byte-level tokenizer", tokenize, .input = "model"},
    {"a SentencePiece tokenizer", tokenize, .input = "fixtures/tokenizers/llama2.json"},
    {"a normalising tokenizer", tokenize, .input = "fixtures/tokenizers/qwen.json"},
    {"packing answers", pack_and_read, .input = "out/input.jsonl"},
    {"packing text", pack_and_read, .input = "out/input.txt"},
    {"planning", plan_job, 2, "model"},
    {"generating", generate, 2, "model", .tolerance = 1e-4},
    {"sampling", sample_and_score, 1, "model", "random", 1e-4},
    {"scoring", score_with_gradients, 1, "model", .tolerance = 1e-4},
    {"training", train, 1, "model", .tolerance = 1e-4},
    {"training in shares", train, 2, "model", "shared groups", 1e-4, .is_slow = true},
    {"FP8 attention", score_with_gradients, 2, "model", "fp8 ring", 1e-4, .is_slow = true},
    {"experts in shares", score_with_gradients, 2, MODEL("deepseek_v32_fp8"), "shared", 1e-4,
     .is_slow = true},
};

static const scenario on_cpu[] = {
    {"a warm cache", run_graph, 1, "scaling.json", "threads"},
    {"a cold cache", run_graph, 1, "scaling.json", "cold"},
    {"two ranks", run_graph, 2, "layer.json", "gradients", 1e-5},
    {"generating", generate, 2, "model", .tolerance = 1e-4, .is_slow = true},
    {"training", train, 1, "model", "threads", 1e-4, .is_slow = true},
    {"experts", sample_and_score, 1, MODEL("gpt_oss_mxfp4"), .tolerance = 1e-4, .is_slow = true},
};

static const scenario on_cuda[] = {
    {"replay", run_graph, 1, "scaling.json"},
    {"a trace", run_graph, 1, "layer.json", "trace", 1e-5},
    {"replay on two ranks", run_graph, 2, "layer.json", "ring", 1e-5},
    {"gradients on two ranks", run_graph, 2, "layer.json", "gradients split", 1e-5},
    {"checked choice", run_graph, 1, "product.json", "checked", 2e-3},
    {"a lost card", run_and_give_up, 2, "layer.json", "ring", 1e-5, .loses_card = true},
    {"generating", generate, 2, "model", .tolerance = 1e-4, .is_slow = true},
    {"training", train, 1, "model", .tolerance = 1e-4, .is_slow = true},
};

int main(void) {
    prepare_scenarios();
    if (strcmp(test_device(), "cuda") == 0)
        return sweep(on_cuda, WEFT_COUNT(on_cuda));
    if (strcmp(test_device(), "cpu") == 0)
        return sweep(on_cpu, WEFT_COUNT(on_cpu));
    return sweep(on_reference, WEFT_COUNT(on_reference));
}
