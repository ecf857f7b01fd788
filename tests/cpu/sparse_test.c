/* How the sparse kernels share their work among threads, and rows beyond 2^31 elements. */
#include "kernels_src/cpu/sparse_args.h"
#include "tests/cpu/direct.h"
#include "tests/support/op_case.h"

#include <string.h>
#include <sys/mman.h>

#define FUSED(queries, heads, slots)                                                         \
    "q: f32[1," queries "," heads ",80] grad; k: f32[1,90,1,80] grad; sk: f32[3,1,80] grad;" \
    "sv: f32[3,1,64] grad; i: i32[1," queries "," slots "] in -1..90;"                       \
    "o,l = sink_sparse_attention(q=q, k=k, v_dim=64, indices=i, sink_k=sk, sink_v=sv)"

#define WIDTHS(heads, keys, values)                                                               \
    "q: f32[1,3," heads "," keys "] grad; k: f32[1,20,1," keys "] grad; i: i32[1,3,9] in -1..20;" \
    "v: f32[1,20,1," values "] grad; o,l = sparse_attention(q=q, k=k, v=v, indices=i)"

static const op_case cases[] = {
    {"runs of four channels fit the keys but not the values", WIDTHS("16", "20", "6")},
    {"runs of two fit the values but not the keys", WIDTHS("32", "19", "6")},
    {"one query, by its slots", FUSED("1", "16", "400")},
    {"one query, by its heads and then its slots", FUSED("1", "48", "130")},
    {"few slots, so the scatter by channels", FUSED("40", "16", "9")},
    {"several rounds of records", FUSED("19", "16", "2000")},
};

static void assert_same_bits(const DLTensor *a, const DLTensor *b) {
    assert_memory_equal(a->data, b->data, weft_tensor_bytes(a));
}

static void agrees_for_any_thread_count(void **state) {
    static const int thread_counts[] = {1, 2, 3, 6};
    sketch s;
    tensor_list expected, first, second;
    sketch_parse(((const op_case *)*state)->graph, &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    for (size_t i = 0; i < WEFT_COUNT(thread_counts); i++) {
        sketch_plan p;
        assert_ok(sketch_compile(
            &s, (weft_context_options){.threads = thread_counts[i], .strict = true}, &p));
        assert_ok(sketch_execute(&s, &p, &first));
        assert_ok(sketch_execute(&s, &p, &second));
        sketch_plan_release(&p);
        assert_outputs_match(&s, &first, &expected, false);
        for (size_t k = 0; k < first.count; k++)
            assert_same_bits(&first.items[k].tensor, &second.items[k].tensor);
    }
    sketch_release(&s);
}

static void gradients_do_not_depend_on_the_threads(void **state) {
    (void)state;
    sketch s;
    tensor_list one, many;
    sketch_parse("q: f32[1,19,16,80]; k: f32[1,90,1,80]; i: i32[1,19,1000] in -1..90;"
                 "g: f32[1,19,16,64]; d: f32[1,19,16]; l: f32[1,19,16] = 7; dq,dk = "
                 "sparse_attention_backward(q=q, k=k, v_dim=64, indices=i, dout=g, lse=l, delta=d)",
                 &s);
    assert_ok(sketch_run(&s, (weft_context_options){.threads = 1}, &one));
    assert_ok(sketch_run(&s, (weft_context_options){.threads = 5}, &many));
    for (size_t i = 0; i < one.count; i++)
        assert_same_bits(&one.items[i].tensor, &many.items[i].tensor);
    sketch_release(&s);
}

enum { HEADS = 16, WIDTH = 16, SLOTS = 3, ROW = HEADS * WIDTH, RECORD = 1 + 2 * SLOTS };
enum { Q, K, DOUT, INDICES, SCORES, OUT, LSE, DELTA, DQ, DK, DSCORES, TENSORS };

static const size_t TENSOR_BYTES = (size_t)9 << 30;

/* What the second of two queries gives, and the last key that it selects gets. */
typedef struct results {
    float out[ROW], dq[ROW], dk[WIDTH], dscores[SLOTS], losses[2];
} results;

static void fill(float *to, int count, int seed) {
    for (int i = 0; i < count; i++)
        to[i] = (float)((i + seed) * seed % 17) / 8 - 1;
}

static void run_sparse(weft_cpu_kernel kernel, const void *args, size_t size) {
    static const cpu_sparse_config config = {WIDTH, WIDTH, CPU_F32, CPU_F32, HEADS};
    run_kernel("host", &(weft_cpu_launch){.kernel = kernel,
                                          WEFT_CPU_CONFIG(config),
                                          .args = args,
                                          .args_size = size,
                                          .tasks = 1,
                                          .workspace_bytes = 1 << 16});
}

/* The second query lies in row `query` and selects the keys from `key` on. The first has none. */
static results run_at(int64_t query, int64_t key) {
    float *t[TENSORS];
    for (int i = 0; i < TENSORS; i++) {
        t[i] = mmap(NULL, TENSOR_BYTES, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        require(t[i] != MAP_FAILED);
    }
    int32_t *indices = (int32_t *)t[INDICES];
    for (int slot = 0; slot < SLOTS; slot++) {
        indices[slot] = -1;
        indices[query * SLOTS + slot] = (int32_t)key + slot;
    }
    fill(t[Q] + query * ROW, ROW, 3);
    fill(t[K] + key * WIDTH, SLOTS * WIDTH, 5);
    fill(t[DOUT] + query * ROW, ROW, 7);
    fill(t[SCORES] + query * SLOTS, SLOTS, 11);

    results got;
    cpu_fault fault = {0};
    _Alignas(WEFT_VECTOR_BYTES) char records[2 * RECORD * WEFT_VECTOR_BYTES];
    cpu_sparse_args in = {.tokens = {.batch = 1,
                                     .queries = 2,
                                     .keys = key + SLOTS,
                                     .share = {.total = 2, .count = {2}},
                                     .query_strides.token = query,
                                     .key_strides.token = 1},
                          .q = t[Q],
                          .k = t[K],
                          .indices = indices,
                          .fault = &fault,
                          .kv_heads = 1,
                          .group = HEADS,
                          .slots = SLOTS,
                          .latent = true,
                          .panels = 1,
                          .head_parts = 1,
                          .scale = 0.25F};
    cpu_sparse_forward_args forward = {in, .out = t[OUT], .lse = t[LSE], .slot_parts = 1};
    cpu_sparse_loss_args loss = {in, t[SCORES], got.losses, t[DSCORES], .coeff = 1};
    cpu_sparse_backward_args backward = {in,
                                         t[DOUT],
                                         t[LSE],
                                         t[DELTA],
                                         .dq = t[DQ],
                                         .dk = t[DK],
                                         .records = records,
                                         .record = {HEADS, 1, 1 + SLOTS, RECORD},
                                         .units = 2,
                                         .colours = 1,
                                         .channel_parts = 1};
    run_sparse(WEFT_CPU_sparse, &forward, sizeof forward);
    run_sparse(WEFT_CPU_sparse_loss, &loss, sizeof loss);
    run_sparse(WEFT_CPU_sparse_backward, &backward, sizeof backward);
    run_sparse(WEFT_CPU_sparse_scatter, &backward, sizeof backward);
    assert_false(fault.raised);
    memcpy(got.out, t[OUT] + query * ROW, sizeof got.out);
    memcpy(got.dq, t[DQ] + query * ROW, sizeof got.dq);
    memcpy(got.dk, t[DK] + (key + SLOTS - 1) * WIDTH, sizeof got.dk);
    memcpy(got.dscores, t[DSCORES] + query * SLOTS, sizeof got.dscores);
    for (int i = 0; i < TENSORS; i++)
        munmap(t[i], TENSOR_BYTES);
    return got;
}

static void far_rows_give_what_near_ones_do(void **state) {
    (void)state;
    const int64_t elements = (int64_t)1 << 31;
    results near = run_at(1, 0), far = run_at(elements / ROW + 1, elements / WIDTH + 1);
    assert_true(near.out[ROW - 1] != 0 && near.dq[ROW - 1] != 0 && near.dk[WIDTH - 1] != 0 &&
                near.dscores[SLOTS - 1] != 0 && near.losses[1] > 0);
    assert_memory_equal(&near, &far, sizeof near);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(gradients_do_not_depend_on_the_threads),
                                       cmocka_unit_test(far_rows_give_what_near_ones_do)};
    return RUN_TABLE(cases, agrees_for_any_thread_count) +
           cmocka_run_group_tests(tests, NULL, NULL);
}
