/* Graphs with a split vocabulary against their plain runs. Rows share shapes, to keep the kernels
 * few, and CUDA runs a sample that reaches each kernel. */
#include "tests/support/sketch.h"

#include <string.h>

typedef struct split_case {
    const char *name, *graph;
    int ranks;
    bool on_cuda;
    const char *error; /* A fragment of the message to expect. */
} split_case;

#define LOGITS(dtype, rest) "z: " dtype "[2,S=7,10]" rest " grad; t: i32[2,S=7] in -1..10;"
#define WEIGHTED "m: bool[2,S=7]; k: f32[10] = 1,2,0.5,0;"
#define LOSS(rest) "loss = cross_entropy(logits=z, targets=t, ignore_index=-1" rest ");"
#define ALL_INPUTS ", mask=m, class_weights=k"
#define HEAD(dtype, tokens, classes, weights)                                                  \
    "x: " dtype "[" tokens ",32] grad; w: param " dtype "[" classes ",32] spread 0.3 " weights \
    "; t: i32[" tokens "] in -1.." classes ";"
#define PROJECT "z = linear(x=x, w=w);"
#define BIASED(dtype, classes) "b: param " dtype "[" classes "] grad; p = linear(x=x, w=w, bias=b);"
#define SCALED "c = constant(value=0.7); z = cast(x=p, scale=c, dtype=f32);"
#define LOOK_UP(dtype, ids, rows)              \
    "i: i32[" ids "; w: param " dtype "[" rows \
    ",32] spread 0.3 grad; x = embedding(ids=i, table=w);"

static const split_case cases[] = {
    {"a weighted mean over unequal ranges", LOGITS("f32", "") WEIGHTED LOSS(ALL_INPUTS), 3, true},
    {"a sum", LOGITS("f32", "") WEIGHTED LOSS(ALL_INPUTS ", reduction=sum"), 3},
    {"each token's loss and weight",
     LOGITS("f32", "") WEIGHTED
     "loss,weight = cross_entropy(logits=z, targets=t, ignore_index=-1, reduction=none" ALL_INPUTS
     ")",
     3},
    {"a shard that is all -inf",
     "z: f32[2,S=7,10] = -inf,-inf,-inf,1,-inf,2,3,-4,0.5,-inf grad; t: i32[2,S=7] = "
     "3,8,5,-1;" LOSS(""),
     3, true},
    {"shards far apart",
     "z: f32[2,S=7,10] = -900,-901,-902,1,2,3,300,301,299,0 grad; t: i32[2,S=7] in 0..10;" LOSS(""),
     3},
    {"no live token", "z: f32[2,S=7,10] = nan grad; t: i32[2,S=7] = -1;" LOSS(""), 3, true},
    {"ranks without classes", "z: f32[2,S=7,2] grad; t: i32[2,S=7] in -1..2;" LOSS(""), 3, true},
    {"no tokens", "z: f32[S=0,10] grad; t: i32[S=0];" LOSS(""), 3},
    {"one token without an axis", "z: f32[10] grad; t: i64[] = 7;" LOSS(""), 3},
    {"two losses of the same logits",
     LOGITS("f32", "") WEIGHTED LOSS(
         "") "other = cross_entropy(logits=z, targets=t, ignore_index=-1" ALL_INPUTS ")",
     3},
    {"a target outside all ranges", "z: f32[2,S=7,10]; t: i32[2,S=7] = 9,10;" LOSS(""), 3, true,
     "holds 10, outside the 10 classes"},

    {"a table in bf16", LOOK_UP("bf16", "2,S=37] in 0..50", "50"), 3, true},
    {"ranks without rows or tokens", LOOK_UP("bf16", "S=2] = 1,0", "2"), 3, true},
    {"an id beyond the table", LOOK_UP("bf16", "S=5] = 49,50", "50"), 3, true,
     "holds 50, outside the table's 50 rows"},
    {"a negative id", LOOK_UP("bf16", "S=5] = 0,-1", "50"), 3, true, "holds -1, outside"},

    {"three chunks of a fused loss",
     HEAD("bf16", "S=1091", "48", "grad") BIASED("bf16", "48") SCALED
     "m: bool[S=1091]; k: f32[48] = 1,2,0.5;" LOSS(ALL_INPUTS),
     2, true},
    {"one chunk, whose logits are kept",
     HEAD("bf16", "S=200", "48", "grad") BIASED("bf16", "48") SCALED LOSS(""), 2, true},
    {"a fused loss on ranks without classes or tokens",
     HEAD("f32", "S=2", "2", "grad") BIASED("f32", "2") SCALED LOSS(""), 3, true},
    {"a fused loss without tokens", HEAD("f32", "S=0", "2", "grad") PROJECT LOSS(""), 3},
    {"a fused loss without gradients",
     "x: f32[S=600,32]; w: param f32[40,32] spread 0.3; t: i32[S=600] in -1..40;" PROJECT LOSS(
         ", reduction=none"),
     2},
    {"only the projection is trained",
     "x: f32[S=600,32]; w: param f32[40,32] spread 0.3 grad; t: i32[S=600] in -1..40;" PROJECT LOSS(
         ""),
     2},
    {"MXFP4 weights", HEAD("bf16", "S=70", "48", "as mxfp4") PROJECT LOSS(""), 2},
    {"FP8 blocks that a cut divides",
     HEAD("bf16", "S=70", "48", "as fp8b16") "z! = linear(x=x, w=w);" LOSS(""), 2},
    {"a quantised projection on a rank without classes",
     HEAD("bf16", "S=70", "2", "as mxfp4") PROJECT LOSS(""), 3},
    {"stored logits on ranks without classes",
     HEAD("f32", "S=2", "2", "grad") BIASED("f32", "2") "z! = add(a=p, b=b);" LOSS(""), 3},
    {"a recomputed look-up, projection and loss",
     "@layers.0;" LOOK_UP(
         "f32", "2,S=9] in 0..40",
         "40") "z = linear(x=x, w=w); t: i32[2,S=9] in -1..40;" LOSS("") "y = add(a=z, b=z)",
     3},
    {"a tied table, with factors and a slice of tokens",
     LOOK_UP("f32", "2,S=9] in 0..40",
             "40") "p = linear(x=x, w=w); f: f32[2,S=9,1] grad; q = mul(a=f, b=p);"
                   "z = slice(x=q, axis=1, end=-1); t: i32[2,8] in -1..40;" LOSS(""),
     3},
};

static void equals_the_plain_run(void **state) {
    const split_case *row = *state;
    sketch s;
    tensor_list expected, got;
    if (!ranks_available(row->ranks))
        skip();
    sketch_parse(row->graph, &s);
    s.recompute = strstr(row->graph, "@layers") != NULL;
    weft_context_options options = {.ranks = row->ranks, .vocab_parallel = true, .strict = true};
    weft_status status = sketch_run(&s, options, &got);
    if (row->error) {
        assert_error(status, WEFT_E_RANGE, row->error);
    } else {
        assert_ok(status);
        assert_ok(sketch_run_plainly(&s, &expected));
        assert_outputs_match(&s, &got, &expected, false);
    }
    sketch_release(&s);
}

int main(void) {
    split_case chosen[WEFT_COUNT(cases)];
    size_t count = 0;
    for (size_t i = 0; i < WEFT_COUNT(cases); i++)
        if (cases[i].on_cuda || strcmp(test_device(), "cuda") != 0)
            chosen[count++] = cases[i];
    return run_table("cases", chosen, sizeof *chosen, count, equals_the_plain_run);
}
