/* Each way in which attention's backward pass is divided among threads. */
#include "base/array.h"
#include "tests/cpu/threads.h"
#include "tests/support/op_case.h"

/* All rows have 16 channels, and so share their kernels. */
#define GRADIENTS(dtype, queries, keys, inputs, outputs, more)                         \
    "q: " dtype "[" queries ",16]; g: " dtype "[" queries ",16]; d: f32[" queries "];" \
    "k: " dtype "[" keys ",16]; v: " dtype "[" keys ",16];" inputs                     \
    "_,lse = attention(q=q, k=k, v=v, " more ");" outputs                              \
    " = attention_backward(q=q, k=k, v=v, dout=g, lse=lse, delta=d, " more ")"
#define PLAIN(dtype, queries, keys, more) GRADIENTS(dtype, queries, keys, "", "dq,dk,dv", more)

static const op_case cases[] = {
    {"rounds over thin stripes", PLAIN("f32", "1,130,4", "1,600,1", "causal=true")},
    {"rounds in a window", PLAIN("f32", "1,770,1", "1,770,1", "window=[30,0]")},
    {"rounds that sum dq in f32", PLAIN("bf16", "1,200,3", "1,300,1", "causal=true")},
    {"few keys, so copies of dk and dv", PLAIN("f32", "1,400,4", "1,100,1", "causal=false")},
    {"few queries, so copies of dq", PLAIN("f32", "1,5,2", "1,700,1", "causal=true")},
    {"enough rows for tall blocks", PLAIN("f32", "6,280,4", "6,280,2", "causal=true")},
    {"a batch that shares its keys", PLAIN("f32", "3,70,4", "110,2", "shared_kv=true")},
    {"heads and a batch that share a bias",
     GRADIENTS("f32", "2,70,4", "2,90,2", "b: f32[1,1,70,90];", "dq,dk,dv,db",
               "bias=b, causal=true")},
    {"few queries with a bias",
     GRADIENTS("f32", "1,20,1", "1,300,1", "b: f32[1,1,1,300];", "dq,dk,dv,db", "bias=b")},
    {"packed sequences that share a bias",
     GRADIENTS("f32", "300,3", "300,1",
               "cu: i32[5] = 0,50,51,160,270; at: i32[5] = 0,53,55,170,290; b: f32[1,3,110,111];",
               "dq,dk,dv,db", "bias=b, layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at")},
};

static void agrees_for_any_thread_count(void **state) {
    assert_agrees_on_threads(((const op_case *)*state)->graph);
}

int main(void) {
    return RUN_TABLE(cases, agrees_for_any_thread_count);
}
