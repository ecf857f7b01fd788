/* Sanitizers cannot see into JIT-compiled code. So here every tensor ends, and then starts, at a
 * page that cannot be touched, and a kernel that strays by one element crashes. */
#include "base/array.h"
#include "tests/support/op_case.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static op_case cases[] = {
    {.name = "maps",
     .graph = "x: bf16[3,34]; b: bf16[3,1]; g = glu(x=x, interleaved=true); y = mul(a=x, b=b);"
              "z: f32[2,32]; h = glu(x=z, interleaved=true)"},
    {.name = "copies", .graph = "a: f16[3,35]; b: f16[3,3]; y = concat(a=a, b=b)"},
    {.name = "gemv",
     .graph = "x: f32[3,19]; w: param f32[42,19] as bf16; b: f32[42]; r: f32[3,21];"
              "h = linear(x=x, w=w, bias=b); g = glu(x=h, interleaved=true); y = add(a=g, b=r)"},
    {.name = "gemm",
     .graph = "x: f32[13,19]; w: param f32[42,19] as bf16; b: f32[42]; r: f32[13,21];"
              "h = linear(x=x, w=w, bias=b); g = glu(x=h); y = add(a=g, b=r)"},
    {.name = "rows",
     .graph = "ids: i32[3] = 0,1,18; x: f16[3,19]; table: f16[19,19]; w: f16[19];"
              "e = embedding(ids=ids, table=table); n = layer_norm(x=x, weight=w, bias=w);"
              "loss = cross_entropy(logits=x, targets=ids, reduction=none)"},
    {.name = "gradients of a product",
     .graph = "x: f32[13,19]; dy: f32[13,43]; w: param f32[43,19] as bf16;"
              "dx = linear(x=dy, w=w, transposed=true); dw = linear_weight_gradient(dy=dy, x=x)"},
    {.name = "gradients of rows",
     .graph = "ids: i32[3] = 0,1,18; x: f16[3,19]; w: f16[19]; g: f32[3];"
              "e = embedding_backward(ids=ids, dy=x, rows=19);"
              "dx,scale,mean = norm_backward(x=x, weight=w, dy=x, centred=true);"
              "z = cross_entropy_backward(logits=x, targets=ids, seed=g, reduction=none);"
              "down = sum(x0=x, x1=w, reduced=1); along = sum(x0=x, x1=w, reduced=2)"},
    {.name = "rope",
     .graph =
         "x: f32[3,2,6]; at: i32[3] in 0..99; f: f32[3];"
         "a = rope(x=x, positions=at, inv_freq=f); b = rope(x=x, positions=at, interleaved=true)"},
    {.name = "attention",
     .graph = "few: f32[1,1,5,19]; many: f32[1,9,5,19]; k: f32[1,131,1,19]; m: bool[1,131] = 1;"
              "a,b,c = attention(q=few, k=k, v=k, key_mask=m); d,e = attention(q=many, k=k, v=k)"},
    {.name = "biased latent attention",
     .graph = "few: f16[1,1,5,19]; many: f16[1,9,5,19]; k: f16[1,131,1,19]; m: bool[1,131];"
              "b: f16[1,5,1,131]; c: f32[1,5,9,131]; s: f32[5] spread 0.01;"
              "x = attention(q=few, k=k, v_dim=7, key_mask=m, bias=b, alibi_slopes=s);"
              "y = attention(q=many, k=k, v_dim=7, bias=c, softmax=learnable, sink=s)"},
    {.name = "packed attention with padding",
     .graph = "q: f32[45,2,19]; cu: i32[3] = 0,3,38; at: i32[3] = 0,5,41; b: f32[2,2,35,35];"
              "s: f32[2,2] spread 0.01; m: bool[45];"
              "o,lse = attention(q=q, k=q, v=q, layout=thd, cu_seqlens_q=cu,"
              "cu_seqlens_q_padded=at, key_mask=m, bias=b, alibi_slopes=s)"},
    {.name = "attention's backward pass",
     .graph = "q: f32[1,9,5,19]; k: f32[1,131,1,19]; g: f32[1,9,5,7]; d: f32[1,9,5];"
              "b: f32[1,5,9,131]; m: bool[1,131];"
              "dq,dk,_,db = attention_backward(q=q, k=k, v_dim=7, key_mask=m, bias=b, dout=g,"
              "lse=d, delta=d)"},
    {.name = "packed attention's backward pass",
     .graph = "q: f16[45,2,19]; cu: i32[3] = 0,3,38; at: i32[3] = 0,5,41; b: f16[2,2,35,35];"
              "d: f32[45,2]; dq,dk,dv,db = attention_backward(q=q, k=q, v=q, layout=thd,"
              "cu_seqlens_q=cu, cu_seqlens_q_padded=at, bias=b, dout=q, lse=d, delta=d)"},
    {.name = "paged attention",
     .graph = "q: bf16[1,1,2,19]; k: bf16[2,1,5,19]; t: i32[1,2] = 0,1; at: i32[1,1] = 9;"
              "o = paged_attention(q=q, k=k, v=k, page_table=t, positions=at)"},
    {.name = "the indexer and its gradients",
     .graph =
         "q: f32[1,3,19,35]; k: f32[1,301,1,35]; w: f32[1,3,19]; m: bool[1,301]; g: f32[1,3,51];"
         "i!,s = indexer(q=q, k=k, weights=w, key_mask=m, top_k=51);"
         "dq,dk,dw = indexer_backward(q=q, k=k, weights=w, indices=i, dscores=g, top_k=51)"},
    {.name = "sparse attention, its loss and their gradients",
     .graph =
         "q: f32[2,3,4,19] grad; k: f32[2,5,2,19] grad; v: f32[2,5,2,7] grad;"
         "sk: f32[3,2,19] grad; sv: f32[3,2,7] grad; i: i32[2,3,5] = 4,0,-1; s: f32[2,3,5] grad;"
         "o,l,own = sink_sparse_attention(q=q, k=k, v=v, indices=i, sink_k=sk, sink_v=sv);"
         "loss = indexer_kl_loss(q=q, k=k, indices=i, scores=s)"},
    {.name = "wide sparse attention",
     .graph = "q: f32[1,2,17,19] grad; k: f32[1,5,1,19] grad; i: i32[1,2,3] = 4,0;"
              "o,l = sparse_attention(q=q, k=k, v_dim=19, indices=i)"},
    {.name = "merge",
     .graph =
         "a: f16[3,19]; p: f32[3]; o,lse = attention_merge(out_a=a, lse_a=p, out_b=a, lse_b=p)"},
};

enum { SLOT_BYTES = 1 << 20, SLOTS = 3 * SKETCH_TENSORS };

/* Inaccessible memory, in which each tensor gets a few pages. */
typedef struct fenced_memory {
    char *base;
    size_t used;
    bool flush_with_end;
} fenced_memory;

static void fence(fenced_memory *memory, DLTensor *tensor) {
    size_t bytes = weft_tensor_bytes(tensor);
    size_t opened = (size_t)weft_round_up((int64_t)bytes, sysconf(_SC_PAGESIZE));
    require(opened < SLOT_BYTES);
    char *pages = memory->base + ++memory->used * SLOT_BYTES;
    require(mprotect(pages, opened, PROT_READ | PROT_WRITE) == 0);
    char *data = memory->flush_with_end ? pages + opened - bytes : pages;
    if (tensor->data)
        memcpy(data, tensor->data, bytes);
    tensor->data = data;
}

static void run_fenced(const op_case *row, bool flush_with_end) {
    size_t size = (size_t)(SLOTS + 2) * SLOT_BYTES;
    fenced_memory memory = {mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 0,
                            flush_with_end};
    require(memory.base != MAP_FAILED);
    sketch s;
    tensor_list expected, got = {0};
    sketch_parse(row->graph, &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    for (size_t i = 0; i < s.inputs.count; i++)
        fence(&memory, &s.inputs.items[i].tensor);
    for (size_t i = 0; i < s.parameters.count; i++)
        fence(&memory, &s.parameters.items[i].tensor);
    sketch_plan p;
    assert_ok(sketch_compile(&s, (weft_context_options){.strict = true}, &p));
    while (weft_plan_output(p.plan, got.count, &got.items[got.count]))
        fence(&memory, &got.items[got.count++].tensor);
    assert_ok(weft_plan_run(p.plan, s.inputs.items, s.inputs.count, got.items, got.count));
    assert_outputs_match(&s, &got, &expected, false);
    sketch_plan_release(&p);
    sketch_release(&s);
    munmap(memory.base, size);
}

static void stays_within_its_tensors(void **state) {
    run_fenced(*state, true);
    run_fenced(*state, false);
}

int main(void) {
    return RUN_TABLE(cases, stays_within_its_tensors);
}
