/* The references judge every kernel, so they are held to answers worked out from the formulas. */
#include "base/dtype.h"
#include "tests/support/sketch.h"

#include <math.h>

typedef struct known_answer {
    const char *name;
    const char *graph;
    size_t count;
    double values[12]; /* Of all outputs, one after another. */
} known_answer;

#define ANSWER(...)                                     \
    sizeof((double[]){__VA_ARGS__}) / sizeof(double), { \
        __VA_ARGS__                                     \
    }

/* With q = 1 and k = ln 1, ln 2, ln 5, the softmax weights are in the ratio 1 : 2 : 5. */
#define THREE_KEYS "k: f32[1,3,1,1] = 0,0.69314718,1.60943791; v: f32[1,3,1,1] = 8,16,24;"

static const known_answer cases[] = {
    {"broadcast", "a: f32[2,1] = 10,20; b: f32[3] = 1,2,3; y = sub(a=a, b=b)",
     ANSWER(9, 8, 7, 19, 18, 17)},
    {"linear",
     "x: f32[2,2] = 1,2,3,4; w: f32[3,2] = 1,0,0,1,1,-1; b: f32[3] = 10,20,30; y = linear(x=x, "
     "w=w, bias=b)",
     ANSWER(11, 22, 29, 13, 24, 29)},
    {"embedding", "ids: i64[2] = 2,0; t: f32[3,2] = 1,2,3,4,5,6; y = embedding(ids=ids, table=t)",
     ANSWER(5, 6, 1, 2)},
    {"norms",
     "x: f32[2] = 1,7; w: f32[2] = 1,2; r = rms_norm(x=x, weight=w, eps=0, weight_offset=1);"
     "l = layer_norm(x=x, weight=w, bias=w, eps=7)",
     ANSWER(0.4, 4.2, 0.25, 3.5)},
    {"activations",
     "x: f32[1] = 1; a = activation(x=x, function=silu); b = activation(x=x, function=gelu);"
     "c = activation(x=x, function=gelu_tanh)",
     ANSWER(0.73105858, 0.84134475, 0.84119199)},
    {"gates",
     "x: f32[4] = 1,0,9,3; a = glu(x=x); b = glu(x=x, interleaved=true, activation=clamped, "
     "limit=2, alpha=0)",
     ANSWER(6.57952721, 0, 0.5, 3)},
    {"a block cast", "x: f16[4] = 1,2,3,4; s: f32[2] = 10,100; y = cast(x=x, scale=s, dtype=f32)",
     ANSWER(10, 20, 300, 400)},
    {"slice and concat",
     "x: i32[2,3] = 1,2,3,4,5,6; s = slice(x=x, start=-2, end=9); y = concat(a=s, b=x)",
     ANSWER(2, 3, 1, 2, 3, 5, 6, 4, 5, 6)},
    {"rope by a quarter turn",
     "x: f32[1,1,5] = 9,1,2,3,4; at: i32[1] = 2; f: f32[2] = 0.78539816,0;"
     "a = rope(x=x, positions=at, inv_freq=f, start=1); b = rope(x=x, positions=at, inv_freq=f, "
     "start=1, interleaved=true, scale=2)",
     ANSWER(9, -3, 2, 1, 4, 9, -4, 2, 6, 8)},
    {"rope from its base",
     "x: f32[1,4] = 1,1,0,0; at: i32[] = 1; y = rope(x=x, positions=at, base=4)",
     ANSWER(0.54030231, 0.87758256, 0.84147098, 0.47942554)},
    {"a weighted mean loss",
     "z: f32[3,2] = 0,1.09861229; t: i32[3] = 0,1,-100; w: f32[2] = 1,3;"
     "loss = cross_entropy(logits=z, targets=t, class_weights=w)",
     ANSWER(0.56233514)},
    {"causal attention meets the last key",
     THREE_KEYS "q: f32[1,2,1,1] = 1; o,lse,top = attention(q=q, k=k, v=v, causal=true)",
     ANSWER(40.0 / 3, 20, 1.09861229, 2.07944154, 1.60943791)},
    {"a window and a mask",
     THREE_KEYS "q: f32[1,3,1,1] = 1; m: bool[1,3] = 0,1,1; o,lse = attention(q=q, k=k, v=v, "
                "key_mask=m, window=[1,0])",
     ANSWER(0, 16, 152.0 / 7, -INFINITY, 0.69314718, 1.94591015)},
    {"a sink, a bias and ALiBi",
     THREE_KEYS "q: f32[1,1,1,1] = 1; b: f32[1,1,1,3] = 1.38629436,-inf,0; s: f32[1] = 0.69314718;"
                "sink: f32[1] = 0.69314718; o,lse = attention(q=q, k=k, v=v, bias=b, "
                "alibi_slopes=s, softmax=learnable, sink=sink)",
     ANSWER(16, 2.07944154)},
    {"a softcap on a latent",
     "q: f32[1,1,1,2] = 1,0; k: f32[1,1,2] = 2,7;"
     "o,lse = attention(q=q, k=k, v_dim=1, shared_kv=true, scale=1, softcap=2)",
     ANSWER(2, 1.52318831)},
    {"packed sequences",
     "q: f32[4,1,1] = 0; v: f32[4,1,1] = 5,nan,2,4; cu: i32[3] = 0,1,3; at: i32[3] = 0,2,4;"
     "o = attention(q=q, k=q, v=v, layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at, "
     "softmax=off_by_one)",
     ANSWER(2.5, 0, 2, 2)},
    /* Philox turns a zero counter and key into 6627e8d5 e169c58d bc57ac4c 9b00dbd8. */
    {"dropout",
     "q: f32[1,1,1,1] = 0; v: f32[1,4,1,1] = 1,2,4,8; rng: i64[2] = 0;"
     "a = attention(q=q, k=v, v=v, dropout=0.5, rng=rng); b = attention(q=q, k=v, v=v, "
     "dropout=0.75, rng=rng)",
     ANSWER(7, 2)},
    {"grouped heads",
     "q: f32[1,1,4,1]; k: f32[1,1,2,1]; v: f32[1,1,2,1] = 1,2; o = attention(q=q, k=k, v=v)",
     ANSWER(1, 1, 2, 2)},
    {"a cache",
     THREE_KEYS "q: f32[1,3,1,1] = 1; kc: state f32[2,1,2,1] = 0; vc: state f32[2,1,2,1] = 0;"
                "table: i32[1,2] = 1,0; at: i32[1,3] = 0,1,2; k2 = cache_append(cache=kc, x=k, "
                "page_table=table, positions=at);"
                "v2! = cache_append(cache=vc, x=v, page_table=table, positions=at);"
                "o = paged_attention(q=q, k=k2, v=v2, page_table=table, positions=at)",
     ANSWER(24, 0, 8, 16, 8, 40.0 / 3, 20)},
    {"a merge",
     "a: f32[1] = 4; la: f32[] = 0; b: f32[1] = 8; lb: f32[] = 1.09861229;"
     "o,lse = attention_merge(out_a=a, lse_a=la, out_b=b, lse_b=lb)",
     ANSWER(7, 1.38629436)},
};

static void gives_the_known_answer(void **state) {
    const known_answer *row = *state;
    sketch s;
    tensor_list outputs = {0};
    size_t seen = 0;
    sketch_parse(row->graph, &s);
    assert_ok(sketch_run_plainly(&s, &outputs));
    for (size_t t = 0; t < outputs.count; t++) {
        const DLTensor *tensor = &outputs.items[t].tensor;
        weft_dtype dtype = weft_dtype_from_dlpack(tensor->dtype);
        for (size_t i = 0; i < weft_tensor_bytes(tensor) / weft_dtype_size(dtype); i++, seen++) {
            require(seen < row->count);
            double got = weft_load(dtype, tensor->data, (int64_t)i), due = row->values[seen];
            if (got != due && !(isfinite(got) && fabs(got - due) <= 1e-6 * fmax(1, fabs(got))))
                fail_at(__FILE__, __LINE__, "value %zu is %.9g, expected %.9g", seen, got, due);
        }
    }
    assert_int_equal(seen, row->count);
    sketch_release(&s);
}

int main(void) {
    return RUN_TABLE(cases, gives_the_known_answer);
}
