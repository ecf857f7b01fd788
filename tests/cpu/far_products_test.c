/* P12: grouped products whose tokens or experts lie 2^31 elements into memory that is otherwise
 * never touched. */
#include "tests/support/sketch.h"

#include <string.h>
#include <sys/mman.h>

/* The first `growing` inputs get more rows ahead of their own. Those of the second, which is i32,
 * hold `idle`, so that no kernel has work there. */
typedef struct far_case {
    const char *name, *graph;
    size_t growing;
    int32_t idle;
} far_case;

/* Expert 0 has the rows for GEMM, and expert 1 those for GEMV. */
static const far_case cases[] = {
    {"the experts of a product",
     "w: f32[E=2,70,771]; c: i32[E=2] = 13,2; x: f32[15,771];"
     "y = grouped_matmul(x=x, w=w, counts=c)",
     2, 0},
    {"the tokens of a fused layer",
     "x: f32[N=15,16384] spread 0.01; i: i32[N=15,1] = 0,0,0,0,0,0,1; g: f32[N=15,1];"
     "u: f32[2,6,16384]; d: f32[2,5,3]; p,c,r = moe_permute(x=x, indices=i, experts=2);"
     "h = grouped_matmul(x=p, w=u, counts=c); f = glu(x=h); o = grouped_matmul(x=f, w=d, counts=c);"
     "y = moe_unpermute(x=o, rows=r, weights=g)",
     3, -1},
};

static size_t row_bytes(const DLTensor *tensor) {
    return weft_tensor_bytes(tensor) / (size_t)tensor->shape[0];
}

static void prepend_rows(DLTensor *tensor, size_t rows) {
    size_t own = weft_tensor_bytes(tensor), ahead = rows * row_bytes(tensor);
    char *data = mmap(NULL, ahead + own, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(data != MAP_FAILED);
    memcpy(data + ahead, tensor->data, own);
    tensor->data = data;
    tensor->shape[0] += (int64_t)rows;
}

static void the_last_rows_are_right(void **state) {
    const far_case *row = *state;
    sketch s;
    tensor_list expected, got;
    sketch_parse(row->graph, &s);
    assert_ok(sketch_run_plainly(&s, &expected));

    weft_tensor *inputs = s.inputs.items;
    size_t skipped = (sizeof(float) << 31) / row_bytes(&inputs[0].tensor) + 1;
    for (size_t i = 0; i < row->growing; i++)
        prepend_rows(&inputs[i].tensor, skipped);
    for (size_t i = 0; i < skipped; i++)
        ((int32_t *)inputs[1].tensor.data)[i] = row->idle;
    assert_ok(sketch_run(&s, (weft_context_options){.strict = true}, &got));

    DLTensor *y = &got.items[0].tensor, *wanted = &expected.items[0].tensor;
    y->data = (char *)y->data + weft_tensor_bytes(y) - weft_tensor_bytes(wanted);
    y->shape[0] = wanted->shape[0];
    assert_outputs_match(&s, &got, &expected, false);
    for (size_t i = 0; i < row->growing; i++)
        munmap(inputs[i].tensor.data, weft_tensor_bytes(&inputs[i].tensor));
    sketch_release(&s);
}

int main(void) {
    return RUN_TABLE(cases, the_last_rows_are_right);
}
