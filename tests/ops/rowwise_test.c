/* Embeddings, norms, rope and the loss. */
#include "tests/support/op_case.h"

static const op_case cases[] = {
    {"embedding", "ids: i64[2,S=7] in 0..11; t: f16[11,13]; y = embedding(ids=ids, table=t)",
     .ranks = 2},
    {"an id past the table",
     "ids: i32[S=4] = 1,2,11,3; t: f32[11,4]; y = embedding(ids=ids, table=t)", .ranks = 2,
     .code = WEFT_E_RANGE, .message = "node \"y\" (embedding): input \"ids\" holds 11"},
    {"a negative id", "ids: i64[2] = 0,-1; t: f32[11,4]; y = embedding(ids=ids, table=t)",
     .code = WEFT_E_RANGE, .message = "holds -1"},
    {"norms",
     "x: f32[S=5,70]; w: f32[70]; b: param f32[70] as bf16;"
     "r = rms_norm(x=x, weight=w, eps=0.01, weight_offset=1); l = layer_norm(x=x, weight=w, "
     "bias=b)",
     .ranks = 2},
    {"a wide bf16 norm", "x: bf16[3,4099]; w: bf16[4099]; y = rms_norm(x=x, weight=w)"},
    {"a mean far from zero",
     "x: f32[2,64] = 101,99,100.5,100,98,102,103; w: f32[64]; y = layer_norm(x=x, weight=w)"},
    {"rope at large positions",
     "x: f32[2,S=5,3,32]; at: i64[2,S=5] in 0..2000000; y = rope(x=x, positions=at)", .ranks = 2},
    {"rope on some channels, with shared positions",
     "x: f32[2,S=5,2,30]; at: i32[S=5] in 0..99; y = rope(x=x, positions=at, start=6, "
     "rotary_dim=18, interleaved=true, scale=1.25)",
     .ranks = 3},
    {"rope with a table",
     "x: bf16[2,S=6,2,16]; at: i32[2,1] in 0..999; f: f32[8] spread 0.1; y = rope(x=x, "
     "positions=at, inv_freq=f)",
     .ranks = 2},
    {"an odd rotary width", "x: f32[1,1,7]; at: i32[1]; y = rope(x=x, positions=at)",
     .code = WEFT_E_SHAPE, .message = "\"rotary_dim\""},
    {"a weighted mean loss",
     "z: f32[2,S=7,53] spread 3; t: i64[2,S=7] = 3,-100,52,0,7; m: bool[2,S=7]; w: f32[53] = "
     "0.5,1,2;"
     "loss,weight = cross_entropy(logits=z, targets=t, mask=m, class_weights=w)",
     .ranks = 3},
    {"a loss on fewer tokens than ranks",
     "z: f32[S=2,9]; t: i32[S=2] in 0..9; loss = cross_entropy(logits=z, targets=t)", .ranks = 4},
    {"losses per token and summed",
     "z: bf16[S=5,2100] spread 30; t: i32[S=5] in 0..2100;"
     "each = cross_entropy(logits=z, targets=t, reduction=none); sum = cross_entropy(logits=z, "
     "targets=t, reduction=sum)",
     .ranks = 2},
    {"all targets ignored",
     "z: f32[S=4,5] = nan; t: i32[S=4] = -100; loss = cross_entropy(logits=z, targets=t)",
     .ranks = 2},
    {"impossible classes",
     "z: f32[3,4] = -inf,1,-inf,2; t: i32[3] = 1,3; loss = cross_entropy(logits=z, targets=t)"},
    {"a target past the classes",
     "z: f32[S=3,4]; t: i32[S=3] = 1,4,0; loss = cross_entropy(logits=z, targets=t)", .ranks = 2,
     .code = WEFT_E_RANGE, .message = "input \"targets\" holds 4"},
};

int main(void) {
    return RUN_TABLE(cases, behaves_as_specified);
}
