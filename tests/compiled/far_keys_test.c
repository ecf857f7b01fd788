/* P12: keys that lie 2^31 elements into memory that is otherwise never touched. */
#include "runtime/context.h"
#include "tests/support/sketch.h"

/* The first input is the keys, and the second says where along their first axis they lie. */
typedef struct far_case {
    const char *name, *graph;
    int first_offset; /* The entries of the second input from this one on move with the keys. */
} far_case;

#define PACKED "ck: i32[3] = 0,0,40; cq: i32[3] = 0,0,3;"
#define THD "layout=thd, cu_seqlens_q=cq, cu_seqlens_kv=ck"

static const far_case cases[] = {
    {"attention",
     "k: bf16[N=40,2,32];" PACKED "q: bf16[3,4,32]; o,l = attention(q=q, k=k, v=k, causal=true," THD
     ")",
     1},
    {"sparse attention, with the queries' gradient and the loss",
     "k: f16[N=40,2,64];" PACKED
     "q: f16[3,40,64] grad; i: i32[3,110] in -1..40; s: f32[3,110] grad;"
     "o,l = sparse_attention(q=q, k=k, v=k, indices=i," THD ");"
     "loss = indexer_kl_loss(q=q, k=k, indices=i, scores=s," THD ")",
     1},
    {"the indexer, with gradients",
     "k: f16[N=40,1,24];" PACKED "q: f16[3,70,24] grad; w: f16[3,70] grad;"
     "i,s = indexer(q=q, k=k, weights=w, top_k=9," THD ")",
     1},
    {"the indexer over the last pages of a cache",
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

int main(void) {
    return RUN_TABLE(cases, reads_keys_past_32_bits);
}
