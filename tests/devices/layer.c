#include "tests/devices/layer.h"

#include <string.h>

const char layer_sketch[] =
    "x: f32[2,S=27,2,16] grad; wq: param f32[16,16] spread 0.25 grad;"
    "wk: param f32[16,16] spread 0.25 grad; wo: param f32[16,16] grad;"
    "q = linear(x=x, w=wq); k = linear(x=x, w=wk); o = attention(q=q, k=k, v=x, causal=true);"
    "y = linear(x=o, w=wo)";

void assert_same_bits(const tensor_list *got, const tensor_list *expected) {
    require(got->count > 0);
    for (size_t i = 0; i < got->count; i++) {
        const weft_tensor *ours = &got->items[i], *due = expected->items;
        while (strcmp(due->name, ours->name) != 0)
            require(++due < expected->items + expected->count);
        if (memcmp(ours->tensor.data, due->tensor.data, weft_tensor_bytes(&due->tensor)) != 0)
            fail_at(__FILE__, __LINE__, "%s has other bits", ours->name);
    }
}
