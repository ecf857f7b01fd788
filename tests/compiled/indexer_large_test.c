/* The indexer at sizes that no test could fill: far offsets, and the memory of long sequences. */
#include "runtime/context.h"
#include "tests/support/sketch.h"

/* The first input is the keys, and the second says where along their first axis they lie. */
typedef struct far_case {
    const char *name, *graph;
    int first_offset; /* The entries of the second input from this one on move with the keys. */
} far_case;

static const far_case cases[] = {
    {"P12: a packed sequence, with gradients",
     "k: f16[N=40,1,24]; ck: i32[3] = 0,0,40; cq: i32[3] = 0,0,3; q: f16[3,70,24] grad; w: "
     "f16[3,70] grad;"
     "i,s = indexer(q=q, k=k, weights=w, top_k=9, layout=thd, cu_seqlens_q=cq, cu_seqlens_kv=ck)",
     1},
    {"P12: the last pages of a cache",
     "k: f16[N=2,1,16,24]; t: i32[1,2] = 1,0; at: i32[1,1] = 29; q: f16[1,1,70,24]; w: f16[1,1,70];"
     "i,s = indexer(q=q, k=k, weights=w, top_k=9, page_table=t, positions=at)"},
};

static void reads_keys_past_32_bits(void **state) {
    const far_case *row = *state;
    sketch s;
    sketch_plan p;
    tensor_list expected, got;
    sketch_parse(row->graph, &s);
    assert_ok(sketch_run_plainly(&s, &expected));

    DLTensor *keys = &s.inputs.items[0].tensor, *offsets = &s.inputs.items[1].tensor;
    int64_t near_bytes = (int64_t)weft_tensor_bytes(keys), step_bytes = near_bytes / keys->shape[0];
    int64_t skipped = ((int64_t)1 << 31) * (keys->dtype.bits / 8) / step_bytes + 1;
    keys->shape[0] += skipped;
    for (size_t i = (size_t)row->first_offset; i < weft_tensor_bytes(offsets) / sizeof(int32_t);
         i++)
        ((int32_t *)offsets->data)[i] += (int32_t)skipped;
    assert_ok(sketch_compile(&s, (weft_context_options){.strict = true}, &p));

    const weft_backend *backend = p.context->backend;
    weft_device *device = p.context->rank[0].device;
    int64_t bytes = skipped * step_bytes + near_bytes;
    weft_address memory = 0;
    assert_ok(backend->alloc(device, bytes, &memory));
    assert_ok(backend->write(device, memory + (weft_address)(bytes - near_bytes), keys->data,
                             near_bytes));
    keys->data = (void *)(uintptr_t)memory;
    keys->device.device_type = backend->memory;
    assert_ok(sketch_execute(&s, &p, &got));
    assert_outputs_match(&s, &got, &expected, false);
    backend->release(device, memory, bytes);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static int64_t planned_bytes(int64_t tokens) {
    sketch s;
    sketch_plan p;
    sketch_parse("q: f16[1,S=1,70,24] grad; k: f16[1,S=1,1,24] grad; w: f16[1,S=1,70] grad;"
                 "i,s = indexer(q=q, k=k, weights=w, top_k=64)",
                 &s);
    for (size_t i = 0; i < s.inputs.count; i++)
        s.inputs.items[i].tensor.shape[1] = tokens;
    assert_ok(sketch_compile(&s, (weft_context_options){.strict = true}, &p));
    weft_plan_usage usage = {.size = sizeof usage};
    assert_ok(weft_plan_measure(p.plan, 0, &usage));
    sketch_plan_release(&p);
    sketch_release(&s);
    return usage.activation_bytes;
}

/* A matrix of scores would be half the memory at the shorter length, and most at the longer. */
static void memory_grows_linearly_with_length(void **state) {
    (void)state;
    assert_in_range(planned_bytes(20480), 1, planned_bytes(2048) * 101 / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(memory_grows_linearly_with_length)};
    return RUN_TABLE(cases, reads_keys_past_32_bits) + cmocka_run_group_tests(tests, NULL, NULL);
}
