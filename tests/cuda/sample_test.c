/* Each tiled kernel once, with several tiles and ragged edges. scripts/gpu-check.sh also runs this
 * suite under compute-sanitizer. */
#include "tests/cuda/job.h"

typedef struct sample {
    const char *name;
    job_shape shape;
} sample;

#define HEADS(width) .heads = 4, .kv_heads = 2, .key_width = (width), .value_width = (width)

static const sample samples[] = {
    {"GEMM", PRODUCT(WEFT_BF16, 70, 392, 75)},
    {"GEMV", PRODUCT(WEFT_BF16, 9, 1096, 37)},
    {"plain GEMM", PRODUCT(WEFT_F32, 70, 100, 75)},
    {"plain GEMV", PRODUCT(WEFT_F32, 5, 600, 37)},
    {"input gradient", INPUT_GRADIENT(bf16, 70, 72, 392)},
    {"weight gradient, in parts", WEIGHT_GRADIENT(bf16, 601, 72, 24)},
    {"plain weight gradient", WEIGHT_GRADIENT(f32, 70, 67, 75)},
    {"table gradient",
     {.text = "ids: i32[150] in 0..3; dy: f32[150,132]; t = embedding_backward(ids=ids, dy=dy, "
              "rows=3)"}},
    {"flash attention", {WEFT_BF16, .queries = 150, .keys = 150, HEADS(64), .causal = true}},
    {"paged prefill", {WEFT_BF16, .queries = 70, .keys = 208, HEADS(64), .paged = true}},
    {"paged decode", {WEFT_BF16, .queries = 1, .keys = 336, HEADS(64), .paged = true}},
    {"plain attention", {WEFT_F32, .queries = 40, .keys = 140, HEADS(16), .masked = true}},
    {"flash backward",
     {WEFT_BF16, .queries = 150, .keys = 150, HEADS(64), .causal = true, .backward = true}},
    {"flash backward, split, with every hook",
     {WEFT_BF16, .queries = 530, .keys = 40, HEADS(32), .masked = true, .biased = true,
      .dropout = true, .options = ", softcap=2", .backward = true}},
    {"flash backward in teams",
     {WEFT_BF16, .queries = 20, .keys = 70, .heads = 2, .kv_heads = 1, .key_width = 576,
      .value_width = 512, .latent = true, .backward = true}},
    {"plain backward",
     {WEFT_F32, .queries = 40, .keys = 140, HEADS(16), .masked = true, .backward = true}},
};

static void is_right_and_repeats_exactly(void **state) {
    const sample *row = *state;
    const weft_context_options strict = {.strict = true};
    sketch job;
    tensor_list first;
    tensor_list second;
    job_sketch(&row->shape, &job);
    assert_ok(sketch_run(&job, strict, &first));
    job_check(&job, &first);

    /* A card varies the order of blocks and warps by itself. */
    const gpusim_api *simulator = gpusim_open();
    if (simulator)
        assert_true(simulator->set("SEED", "77"));
    assert_ok(sketch_run(&job, strict, &second));
    if (simulator)
        assert_true(simulator->set("SEED", NULL));
    for (size_t i = 0; i < first.count; i++)
        assert_memory_equal(first.items[i].tensor.data, second.items[i].tensor.data,
                            weft_tensor_bytes(&first.items[i].tensor));
    sketch_release(&job);
}

int main(void) {
    return RUN_TABLE(samples, is_right_and_repeats_exactly);
}
