/* weft_check accepts sound plans, and names the node at which a faulty one goes wrong. */
#include "graph/graph.h"
#include "runtime/context.h"
#include "tests/support/sketch.h"

#include <string.h>
#include <weft/check.h>

#define LAYER                                                                        \
    "x: f32[1,S=9,16] grad; w: param f32[16,16] grad; p = linear(x=x, w=w);"         \
    "q = reshape(x=p, shape=[1,S,2,8]); o! = attention(q=q, k=q, v=q, causal=true);" \
    "g = glu(x=o); y = add(a=g, b=g)"

#define EXPERTS(gate, width)                                                              \
    "x: f32[S=9,8] grad; u: f32[8,8,8] grad; d: f32[8,8," width "] grad;"                 \
    "e,g = moe_route(logits=x, top_k=2); p,n,r = moe_permute(x=x, indices=e, experts=8);" \
    "h = grouped_matmul(x=p, w=u, counts=n); f = " gate ";"                               \
    "o = grouped_matmul(x=f, w=d, counts=n); y = moe_unpermute(x=o, rows=r, weights=g)"

/* Fusing the elementwise nodes drops roundings, which reorders some of the close scores. */
#define CHOOSER                                                                             \
    "x: bf16[1,S=64,16]; w: bf16[1,S=64,2]; a = mul(a=x, b=x); b = add(a=a, b=x);"          \
    "c = mul(a=b, b=x); q = reshape(x=c, shape=[1,S,2,8]); k: bf16[1,S=64,1,8];"            \
    "i,s = indexer(q=q, k=k, weights=w, top_k=16, causal=true); e,g = moe_route(logits=c, " \
    "top_k=8)"

typedef weft_status (*pass_function)(const weft_pass *pass, weft_graph *draft,
                                     const weft_pass_target *target);

typedef struct check_case {
    const char *name, *graph;
    const char *pass; /* Is followed by `fault`. */
    void (*fault)(weft_graph *graph);
    const char *finds; /* "node op tensor", or null if all must agree. */
    bool only_as_planned;
} check_case;

static weft_node *first_node(const weft_graph *graph, const weft_op *op) {
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i].op == op)
            return &graph->nodes.items[i];
    fail_at(__FILE__, __LINE__, "no %s", op->name);
}

static void lift_mask(weft_graph *graph, const weft_op *op) {
    first_node(graph, op)->attrs[weft_op_attr(op, "causal")].integer = false;
}

static void lift_forward_mask(weft_graph *graph) {
    lift_mask(graph, &weft_op_attention);
}

static void lift_backward_mask(weft_graph *graph) {
    lift_mask(graph, &weft_op_attention_backward);
}

static void lift_indexer_mask(weft_graph *graph) {
    lift_mask(graph, &weft_op_indexer);
}

/* The gate's result lands on the product's, which the backward pass still needs. */
static void overlap_tensors(weft_graph *graph) {
    const weft_node *gate = first_node(graph, &weft_op_glu);
    weft_info(graph, gate->out[0])->offset =
        weft_info(graph, first_node(graph, &weft_op_linear)->out[0])->offset;
}

static const check_case cases[] = {
    {"a sound layer", LAYER},
    {"made-up ids and targets are in range",
     "ids: i64[S=9]; t: param f32[5,8] grad; at: i32[S=9]; e = embedding(ids=ids, table=t); flat = "
     "identity(x=at);"
     "y = cross_entropy(logits=e, targets=flat)"},
    {"made-up sequences fit their rows and bias",
     "q: f32[S=23,2,8] grad; k: f32[T=17,2,8] grad; b: f32[4,1,5,5]; cu: i32[5]; at: i32[5];"
     "y = attention(q=q, k=k, v=k, bias=b, layout=thd, cu_seqlens_q=cu, cu_seqlens_q_padded=at)"},
    {"made-up pages and positions fit the cache",
     "c: state f32[4,1,4,8] split 2; x: f32[2,3,1,8]; t: i32[2,2]; at: i32[2,3];"
     "n = cache_append(cache=c, x=x, page_table=t, positions=at);"
     "y = paged_attention(q=x, k=n, v=n, page_table=t, positions=at)"},
    {"made-up indices lie in each packed sequence",
     "q: f32[S=23,2,8] grad; k: f32[T=17,1,8] grad; w: f32[S=23,2]; i: i32[S=23,5]; cq: i32[4]; "
     "ck: i32[4]; at: i32[4];"
     "chosen,s = indexer(q=q, k=k, weights=w, top_k=5, layout=thd, cu_seqlens_q=cq, "
     "cu_seqlens_kv=ck, cu_seqlens_kv_padded=at);"
     "y = sparse_attention(q=q, k=k, v_dim=4, indices=i, layout=thd, cu_seqlens_q=cq, "
     "cu_seqlens_kv=ck, cu_seqlens_kv_padded=at)"},
    {"made-up indices fit the keys, and a cache",
     "q: f32[2,3,2,8]; k: f32[2,4,1,8]; s: f32[2,3,5] grad; i: i32[2,3,5]; y = "
     "indexer_kl_loss(q=q, k=k, indices=i, scores=s);"
     "c: f32[4,1,2,8]; t: i32[2,2]; at: i32[2,3]; j: i32[2,3,5];"
     "z = sparse_attention(q=q, k=c, v_dim=4, indices=j, page_table=t, positions=at)"},
    {"made-up experts, counts and rows are in range",
     "x: f32[S=9,8] grad; e: i32[S=9,2]; w: f32[4,8,8] grad; n: i32[4]; r: i32[S=9,2]; g: "
     "f32[S=9,2];"
     "p = moe_permute(x=x, indices=e, experts=4); h = grouped_matmul(x=p, w=w, counts=n);"
     "y = moe_unpermute(x=h, rows=r, weights=g)"},
    {"a gradient that is only roundings", "q: f32[1,S=9,2,8]; b: f32[2,8] grad; k = add(a=q, b=b); "
                                          "y = attention(q=q, k=k, v=q, causal=true)"},
    {"rows that each rank sorts, fused", EXPERTS("glu(x=h)", "4")},
    {"rows that each rank sorts, unfused", EXPERTS("mul(a=h, b=h)", "8")},
    {"roundings that change a choice", CHOOSER},
    {"a wrong choice", CHOOSER, "context-parallel", lift_indexer_mask, "i indexer i"},
    {"a fault in the middle", LAYER, "context-parallel", lift_forward_mask, "o attention o"},
    {"a fault in the backward pass", LAYER, "context-parallel", lift_backward_mask,
     "o.backward attention_backward dq"},
    {"a fault that keeping every tensor hides", LAYER, "plan-memory", overlap_tensors, "backward",
     true},
};

static const check_case *current;
static pass_function sound_pass;

static weft_status run_faulty_pass(const weft_pass *pass, weft_graph *draft,
                                   const weft_pass_target *target) {
    WEFT_RETURN_IF(sound_pass(pass, draft, target));
    WEFT_RETURN_IF(weft_graph_tidy(draft));
    current->fault(draft);
    return WEFT_OK;
}

static void plant_fault(const check_case *row, const weft_context *context) {
    current = row;
    for (size_t i = 0; row->pass && i < context->stages.count; i++) {
        weft_pass *pass = &context->stages.items[i].pass;
        if (strcmp(pass->name, row->pass) == 0) {
            sound_pass = pass->run;
            pass->run = run_faulty_pass;
        }
    }
}

static void finds_what_the_row_says(void **state) {
    const check_case *row = *state;
    sketch s;
    weft_context *context = NULL;
    sketch_parse(row->graph, &s);
    weft_context_options options = {.size = sizeof options,
                                    .device = "reference",
                                    .ranks = 2,
                                    .cp_mode = row->fault ? "all-gather" : "ring",
                                    .strict = true};
    assert_ok(weft_context_create(&options, &context));
    plant_fault(row, context);
    /* Tensors without data give only their shapes. */
    size_t shapes = 0;
    for (; shapes < s.inputs.count && !strchr(s.inputs.items[shapes].name, '.'); shapes++)
        s.inputs.items[shapes].tensor.data = NULL;
    weft_compile_options compile = {.size = sizeof compile,
                                    .inputs = s.inputs.items,
                                    .input_count = shapes,
                                    .gradients = s.gradients};
    weft_check_result result = {.size = sizeof result};
    assert_ok(weft_check(context, s.graph, &compile, &result));
    const char *found = text_of("%s %s %s", result.node, result.op, result.tensor);
    if (result.differs != (row->finds != NULL))
        fail_msg("%s: error %g, limit %g", found, result.error, result.limit);
    assert_contains(found, row->finds ? row->finds : "");
    assert_int_equal(result.only_as_planned, row->only_as_planned);
    assert_true(result.compared >= 2);
    weft_context_destroy(context);
    sketch_release(&s);
}

int main(void) {
    return RUN_TABLE(cases, finds_what_the_row_says);
}
