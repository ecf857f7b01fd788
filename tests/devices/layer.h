/* A small layer with gradients, which has transfers of every kind. */
#ifndef WEFT_TESTS_DEVICES_LAYER_H
#define WEFT_TESTS_DEVICES_LAYER_H

/* The inputs are x and the seed grad.y; the outputs y, grad.x, grad.wq, grad.wk and grad.wo. */
static const char layer_sketch[] =
    "x: f32[2,S=27,2,16] grad; wq: param f32[16,16] spread 0.25 grad;"
    "wk: param f32[16,16] spread 0.25 grad; wo: param f32[16,16] grad;"
    "q = linear(x=x, w=wq); k = linear(x=x, w=wk); o = attention(q=q, k=k, v=x, causal=true);"
    "y = linear(x=o, w=wo)";

#endif
