/* fuse-elementwise: joins chains of elementwise nodes into one formula, then makes formulas and
 * gates the epilogues of the products that feed them. A value that anything else reads is kept. */
#include "graph/ops/elementwise.h"
#include "graph/ops/linear.h"
#include "passes/pass.h"

typedef struct fuser {
    weft_graph *graph;
    int32_t *uses;
} fuser;

/* A fused node in the making. Its formula's operands, from `first_operand` on, are the inputs from
 * `first_port` on. */
typedef struct fusion {
    weft_node node;
    weft_expr expr;
    int first_port, first_operand, most_operands;
} fusion;

/* The term for a value from outside the fusion. */
static int operand_term(fusion *f, weft_value value) {
    for (int k = 0; k < f->most_operands; k++) {
        weft_value *port = &f->node.in[f->first_port + k];
        if (!*port || *port == value) {
            *port = value;
            return weft_expr_input(&f->expr, f->first_operand + k);
        }
    }
    f->expr.overflowed = 1;
    return 0;
}

/* Appends a node's formula. Where it reads `inner`, it gets `inner_term`. */
static int append_formula(fusion *f, const weft_node *node, weft_value inner, int inner_term) {
    int terms[WEFT_MAX_INPUTS] = {0};
    for (int port = 0; port < WEFT_MAX_INPUTS && node->in[port]; port++)
        terms[port] = node->in[port] == inner ? inner_term : operand_term(f, node->in[port]);
    return node->op->formula(node, &f->expr, terms);
}

static void count_inputs(fuser *s, const weft_node *node, int change) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        s->uses[node->in[port]] += change;
}

/* Whether `value` is as large as the node's result, and is needed nowhere else. */
static bool is_private(const fuser *s, const weft_node *node, weft_value value) {
    int reads = 0;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        reads += node->in[port] == value;
    return s->uses[value] == reads &&
           (node->op->pairing ||
            weft_same_shape(weft_type_of(s->graph, value), weft_type_of(s->graph, node->out[0])));
}

/* Puts the fusion in the place of `outer`, if it fits. `inner` is then usually dead. */
static bool commit(fuser *s, fusion *f, int result, weft_node *outer, const weft_node *inner,
                   int formula_attr, int dtype_attr) {
    weft_expr_finish(&f->expr, result);
    if (f->expr.overflowed || !weft_graph_edit(s->graph))
        return false;
    f->node.attrs[formula_attr] = weft_graph_keep_formula(s->graph, &f->expr);
    if (!f->node.attrs[formula_attr].expr)
        return false;
    f->node.attrs[dtype_attr] = weft_attr_of(weft_type_of(s->graph, outer->out[0])->dtype);
    f->node.out[0] = outer->out[0];
    f->node.made_by = s->graph->editor;
    f->node.broken = outer->broken || inner->broken;
    count_inputs(s, outer, -1);
    count_inputs(s, &f->node, 1);
    if (s->uses[inner->out[0]] == 0)
        count_inputs(s, inner, -1);
    *outer = f->node;
    return true;
}

static bool join_formulas(fuser *s, weft_node *outer, const weft_node *inner) {
    bool is_free = inner->op == &weft_op_constant;
    if (!weft_is_pointwise(s->graph, outer) || !weft_is_pointwise(s->graph, inner) ||
        !(is_free || is_private(s, outer, inner->out[0])))
        return false;
    fusion f = {.node = weft_node_of(&weft_op_fused_elementwise),
                .most_operands = WEFT_MAX_FUSED_INPUTS};
    f.node.label = outer->label;
    int result =
        append_formula(&f, outer, inner->out[0], append_formula(&f, inner, WEFT_NO_VALUE, 0));
    return commit(s, &f, result, outer, inner, WEFT_FUSED_FORMULA, WEFT_FUSED_DTYPE);
}

static bool takes_epilogue(const fuser *s, const weft_node *outer, const weft_node *product) {
    if (outer->op->pairing) /* A gate needs two untouched products. */
        return product->op == &weft_op_linear && is_private(s, outer, product->out[0]);
    if ((product->op != &weft_op_linear && product->op != &weft_op_fused_linear) ||
        !weft_is_pointwise(s->graph, outer) || !is_private(s, outer, product->out[0]))
        return false;
    const weft_type *y = weft_type_of(s->graph, outer->out[0]);
    for (int port = 0; port < WEFT_MAX_INPUTS && outer->in[port]; port++)
        if (!weft_fits_epilogue(weft_type_of(s->graph, outer->in[port]), y))
            return false;
    return true;
}

static bool join_product(fuser *s, weft_node *outer, const weft_node *product) {
    if (!takes_epilogue(s, outer, product))
        return false;
    fusion f = {.node = *product,
                .first_port = WEFT_LINEAR_EXTRA,
                .first_operand = WEFT_EPILOGUE_EXTRA,
                .most_operands = WEFT_MAX_EXTRAS};
    f.node.op = &weft_op_fused_linear;
    if (product->op == &weft_op_fused_linear)
        f.expr = *product->attrs[WEFT_LINEAR_EPILOGUE].expr;
    else
        weft_expr_input(&f.expr, WEFT_EPILOGUE_PRODUCT);
    int result = f.expr.count - 1;
    if (outer->op->pairing) {
        f.node.attrs[WEFT_LINEAR_PAIRING] = weft_attr_of(outer->op->pairing(outer));
        int pair[] = {result, weft_expr_input(&f.expr, WEFT_EPILOGUE_UP)};
        result = outer->op->formula(outer, &f.expr, pair);
    } else {
        result = append_formula(&f, outer, product->out[0], result);
    }
    return commit(s, &f, result, outer, product, WEFT_LINEAR_EPILOGUE, WEFT_LINEAR_DTYPE);
}

/* Offers each live node its producers, and starts over on a node whenever it takes one. */
static void sweep(fuser *s, bool (*join)(fuser *s, weft_node *outer, const weft_node *inner)) {
    for (size_t i = 0; i < s->graph->nodes.count; i++) {
        weft_node *node = &s->graph->nodes.items[i];
        for (int port = WEFT_MAX_INPUTS - 1; port >= 0 && s->uses[node->out[0]] > 0; port--) {
            const weft_node *inner = weft_producer(s->graph, node->in[port]);
            if (inner && !weft_reads_state(s->graph, inner) && join(s, node, inner))
                port = WEFT_MAX_INPUTS;
        }
    }
}

static weft_status run(const weft_pass *pass, weft_graph *graph, const weft_pass_target *target) {
    (void)pass, (void)target;
    fuser s = {.graph = graph};
    WEFT_RETURN_IF(weft_graph_count_uses(graph, &s.uses));
    /* Formulas come first: in x * sigmoid(x), x has one reader only once they are joined. */
    sweep(&s, join_formulas);
    sweep(&s, join_product);
    free(s.uses);
    return WEFT_OK;
}

const weft_pass weft_pass_fuse_elementwise = {.name = "fuse-elementwise", .run = run};
