/* The sparse kernels at the edges of their tiles, splits and batches, and the work that they do.
 * Most rows share their kernels with tests/ops/sparse_test.c. */
#include "tests/cuda/job.h"
#include "tests/support/op_case.h"

#include <string.h>

enum { MMA_PRODUCTS = 16 * 8 * 16, SECTOR_BYTES = 32 };

/* Tiles of 32 heads by 32 slots, and of 64 slots by 32 heads. */
#define GROUPED(queries, heads, keys, slots)                             \
    "q: f16[" queries "," heads ",64] grad; k: f16[" keys ",2,64] grad;" \
    "v: f16[" keys ",2,64] grad; i: i32[" queries "," slots ";"
#define SPARSE(rest) "o,l = sparse_attention(q=q, k=k, v=v, indices=i" rest ");"
#define KL(rest) "loss = indexer_kl_loss(q=q, k=k, indices=i, scores=s" rest ");"
#define MERGE(rest)                                         \
    "a,b = attention(q=q, k=sk, shared_kv=true, " rest ");" \
    "y,z = attention_merge(out_a=o, lse_a=l, out_b=a, lse_b=b);"
#define THD ", layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at"

/* Teams of two warps, and tiles that hold 16 sinks with their values. */
#define LATENT(heads, slots, sinks)                                                               \
    "q: bf16[1,1," heads ",576] grad; k: bf16[1,40,1,576] grad; i: i32[1,1," slots "] in -1..40;" \
    "sk: bf16[" sinks ",1,576] grad; sv: bf16[" sinks ",1,512] grad;"                             \
    "o,l = sparse_attention(q=q, k=k, indices=i, v_dim=512);" MERGE("v=sv, scale=0.03")

static const op_case cases[] = {
    {"one slot",
     GROUPED("2,2", "34", "2,3", "1] in -1..3") "s: f32[2,2,1] grad;" SPARSE("") KL("")},
    {"whole tiles",
     GROUPED("1,2", "64", "1,90", "128] in 0..90") "s: f32[1,2,128] grad;" SPARSE("") KL("")},
    {"one slot past a tile",
     GROUPED("3,2", "62", "70,2", "65] in -1..70") "s: f32[3,2,65] grad;" SPARSE(
         ", layout=sbhd, causal=true") KL(", layout=sbhd")},
    {"splits and tiles without a used slot",
     "q: f16[1,40,40,64] grad; k: f16[1,40,2,64] grad; v: f16[1,40,2,64] grad;"
     "none: i32[1,40,100] = -1; some: i32[1,40,30] in 20..40; i = concat(a=none, b=some);" SPARSE(
         ", causal=true")},
    {"latent sinks beside values, packed, with the slots' lse",
     GROUPED("30", "40", "30",
             "33] in -1..9") "cu: i32[3] = 0,9,27; at: i32[3] = 0,11,30;"
                             "sk: f16[65,2,64] grad;"
                             "o,l! = sparse_attention(q=q, k=k, v=v, indices=i" THD
                             ");" MERGE("v_dim=64" THD)},
    {"the sinks' gradients in parts",
     "q: f32[1,600,4,19] grad; k: f32[1,3,2,19] grad; v: f32[1,3,2,7] grad; i: i32[1,600,0];"
     "sk: f32[3,2,19] grad; sv: f32[3,2,7] grad;" SPARSE("") MERGE("v=sv")},
    {"paged",
     "q: f16[2,1,40,64]; k: f16[9,2,16,64]; v: f16[9,2,16,64]; i: i32[2,1,200] in -1..64;"
     "t: i32[2,4] = 8,0,3,5,1,7,2,-1; p: i32[2,1] = 63,47;" SPARSE(", page_table=t, positions=p")},
    {"one head and one sink past a latent tile", LATENT("65", "33", "17")},
};

static gpusim_counters count(const char *text) {
    return job_count((job_shape){.text = text}, (weft_context_options){0});
}

enum { QUERIES = 4, HEADS = 64, KV_HEADS = 2, WIDTH = 64, ROW_BYTES = 2 * WIDTH };

/* `node` may read dout as g, and m as any statistic. The indices do not depend on `keys`. */
static gpusim_counters count_grouped(int keys, int slots, const char *node) {
    const gpusim_api *simulator = simulator_or_skip();
    require(simulator->set("PROCESSORS", "1")); /* So that nothing is split. */
    gpusim_counters counted =
        count(text_of("q: f16[1,4,64,64]; k: f16[1,%d,2,64]; v: f16[1,%d,2,64]; g: f16[1,4,64,64];"
                      "i: i32[1,4,%d] in 0..100; m: f32[1,4,64] = 9; s: f32[1,4,%d]; %s",
                      keys, keys, slots, slots, node));
    require(simulator->set("PROCESSORS", NULL));
    return counted;
}

#define BACKWARD \
    "dq,dk,dv = sparse_attention_backward(q=q, k=k, v=v, indices=i, dout=g, lse=m, delta=m)"

static void products_are_on_tensor_cores(void **state) {
    (void)state;
    enum { SLOTS = 64, ONE_PRODUCT = QUERIES * HEADS * SLOTS * WIDTH / MMA_PRODUCTS };
    gpusim_counters forward = count_grouped(100, SLOTS, SPARSE(""));
    assert_int_equal(forward.tensor_instructions, 2 * ONE_PRODUCT);
    assert_int_equal(forward.bank_conflicts, 0);
    /* Rows fill their sectors. An lse may have one to itself. */
    assert_in_range(forward.global_sectors - (uint64_t)QUERIES * HEADS, 1,
                    (forward.global_bytes_read + forward.global_bytes_written) / SECTOR_BYTES);
    assert_int_equal(count_grouped(100, SLOTS, BACKWARD).tensor_instructions, 7 * ONE_PRODUCT);
    assert_int_equal(count_grouped(100, SLOTS, KL("")).tensor_instructions, 2 * ONE_PRODUCT);
}

static void traffic_follows_top_k(void **state) {
    (void)state;
    enum { SLOT_BYTES = QUERIES * KV_HEADS * (2 * ROW_BYTES + (int)sizeof(int32_t)) };
    gpusim_counters base = count_grouped(256, 64, SPARSE(""));
    gpusim_counters longer = count_grouped(4096, 64, SPARSE(""));
    gpusim_counters wider = count_grouped(256, 128, SPARSE(""));
    assert_int_equal(base.global_bytes_read, QUERIES * HEADS * ROW_BYTES + 64 * SLOT_BYTES);
    assert_int_equal(longer.global_bytes_read, base.global_bytes_read);
    assert_int_equal(wider.global_bytes_read, base.global_bytes_read + (uint64_t)64 * SLOT_BYTES);
    assert_int_equal(wider.global_bytes_written,
                     QUERIES * HEADS * (ROW_BYTES + (int)sizeof(float)));

    /* Sorting the slots by key takes two integers for each row of k, but no key is read. */
    uint64_t backward = count_grouped(256, 64, BACKWARD).global_bytes_read;
    assert_in_range(count_grouped(4096, 64, BACKWARD).global_bytes_read, backward,
                    backward + (uint64_t)(4096 - 256) * KV_HEADS * 2 * sizeof(int32_t));
}

static void fusion_moves_fewer_bytes(void **state) {
    (void)state;
    static const char *const pass = "fuse-sink-sparse";
    for (int learns = 0; learns < 2; learns++) {
        const char *grad = learns ? "grad" : "";
        const char *text =
            text_of("q: f32[1,12,4,19] %s; k: f32[1,50,2,19] %s; v: f32[1,50,2,7] %s;"
                    "i: i32[1,12,8] in 0..50; sk: f32[1,2,19] %s; sv: f32[1,2,7] %s;" SPARSE("")
                        MERGE("v=sv"),
                    grad, grad, grad, grad, grad);
        gpusim_counters fused = count(text);
        gpusim_counters apart =
            job_count((job_shape){.text = text},
                      (weft_context_options){.disabled_passes = &pass, .disabled_pass_count = 1});
        assert_true(fused.global_bytes_read < apart.global_bytes_read);
        assert_true(fused.global_bytes_written < apart.global_bytes_written);
    }
}

/* The seed orders the blocks, and so the atomics. A card of one multiprocessor needs several
 * batches for what a large one does in one. */
static void gradients_repeat_in_any_order(void **state) {
    (void)state;
    const gpusim_api *simulator = simulator_or_skip();
    sketch job;
    tensor_list runs[2];
    sketch_parse(GROUPED("1,20", "40", "1,30", "60] in -1..25") SPARSE(""), &job);
    assert_ok(sketch_run(&job, (weft_context_options){.strict = true}, &runs[0]));
    require(simulator->set("SEED", "77") && simulator->set("PROCESSORS", "1"));
    weft_status status = sketch_run(&job, (weft_context_options){.strict = true}, &runs[1]);
    require(simulator->set("SEED", NULL) && simulator->set("PROCESSORS", NULL));
    assert_ok(status);
    job_check(&job, &runs[1]);
    for (size_t i = 0; i < runs[0].count; i++)
        assert_memory_equal(runs[0].items[i].tensor.data, runs[1].items[i].tensor.data,
                            weft_tensor_bytes(&runs[0].items[i].tensor));
    sketch_release(&job);
}

int main(void) {
    simulate_sm_80();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products_are_on_tensor_cores),
        cmocka_unit_test(traffic_follows_top_k),
        cmocka_unit_test(fusion_moves_fewer_bytes),
        cmocka_unit_test(gradients_repeat_in_any_order),
    };
    return RUN_TABLE(cases, behaves_as_specified) + cmocka_run_group_tests(tests, NULL, NULL);
}
