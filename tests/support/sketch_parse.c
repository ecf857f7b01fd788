#include "base/random.h"
#include "graph/gradient.h"
#include "graph/graph.h"
#include "runtime/dims.h"
#include "runtime/state.h"
#include "tests/support/sketch.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

enum { MOST_NAMES = 128, MOST_ARGS = 24, MOST_VALUES = 1024 };

typedef struct parser {
    sketch *sketch;
    const char *at;
    unsigned short random[3];
    size_t name_count;
    struct named {
        const char *name;
        weft_value value;
        bool needed, forced;
        bool seed_given;
    } names[MOST_NAMES];
} parser;

static bool accept(parser *p, const char *token) {
    p->at += strspn(p->at, " ");
    if (strncmp(p->at, token, strlen(token)) != 0)
        return false;
    p->at += strlen(token);
    return true;
}

static void expect(parser *p, const char *token) {
    if (!accept(p, token))
        fail_at(__FILE__, __LINE__, "sketch: expected \"%s\" at: %s", token, p->at);
}

static bool at_word(parser *p) {
    accept(p, "");
    return isalpha((unsigned char)*p->at) || *p->at == '_';
}

static const char *word(parser *p) {
    if (!at_word(p))
        fail_at(__FILE__, __LINE__, "sketch: expected a name at: %s", p->at);
    const char *begin = p->at;
    while (isalnum((unsigned char)*p->at) || *p->at == '_')
        p->at++;
    return text_of("%.*s", (int)(p->at - begin), begin);
}

static int64_t integer(parser *p) {
    char *end;
    int64_t value = strtoll(p->at, &end, 10);
    require(end != p->at);
    p->at = end;
    return value;
}

static double real(parser *p) {
    char *end;
    double value = strtod(p->at, &end);
    require(end != p->at);
    p->at = end;
    return value;
}

static void *allocate(parser *p, size_t bytes) {
    void *memory = weft_arena_alloc(&p->sketch->arena, bytes);
    require(memory);
    return memory;
}

static void define(parser *p, const char *name, weft_value value, bool forced, bool needed) {
    require(p->name_count < MOST_NAMES);
    p->names[p->name_count++] = (struct named){name, value, needed, forced, false};
}

static void note_dtype(parser *p, weft_dtype dtype) {
    if (dtype == WEFT_BF16 || (dtype == WEFT_F16 && p->sketch->coarsest == WEFT_F32))
        p->sketch->coarsest = dtype;
}

typedef struct filling {
    double spread, values[MOST_VALUES];
    int64_t low, high, value_count;
} filling;

static double draw(parser *p, const filling *how, weft_dtype dtype, int64_t index) {
    if (how->value_count)
        return how->values[index % how->value_count];
    double u = erand48(p->random);
    if (dtype == WEFT_BOOL)
        return u < 0.75;
    if (!weft_is_float(dtype))
        return (double)how->low + floor(u * (double)(how->high - how->low));
    return how->spread * sqrt(-2 * log(1 - u)) * cos(2 * M_PI * erand48(p->random));
}

static void *make_data(parser *p, const weft_type *type, const filling *how) {
    uint8_t *data = allocate(p, (size_t)weft_type_bytes(type));
    for (int64_t i = 0, count = weft_elements(type); i < count; i++) {
        if (type->dtype == WEFT_F8E4M3) /* Any code but the two NaNs. */
            data[i] = (uint8_t)(nrand48(p->random) % 0x7F | (nrand48(p->random) & 0x80));
        else
            weft_store(type->dtype, data, i, draw(p, how, type->dtype, i));
    }
    return data;
}

static void parse_shape(parser *p, weft_type *type, int64_t *shape) {
    expect(p, "[");
    for (; !accept(p, "]"); accept(p, ",")) {
        require(type->rank < WEFT_MAX_RANK);
        const char *symbol = at_word(p) ? word(p) : NULL;
        if (symbol)
            expect(p, "=");
        type->dims[type->rank] = integer(p);
        shape[type->rank] =
            symbol ? weft_graph_dim(p->sketch->graph, symbol, true) : type->dims[type->rank];
        type->rank++;
    }
}

/* What follows the colon. */
typedef struct declaration {
    weft_type stored;
    weft_dtype dtype;
    int64_t shape[WEFT_MAX_RANK], split;
    filling how;
    bool wants_gradient;
    weft_sharing sharing;
} declaration;

static declaration parse_declaration(parser *p) {
    declaration d = {.split = -1, .how = {.spread = 1, .high = 2}};
    d.dtype = d.stored.dtype = weft_dtype_from_name(word(p));
    require(d.dtype);
    note_dtype(p, d.dtype);
    parse_shape(p, &d.stored, d.shape);
    for (bool more = true; more;) {
        if (accept(p, "spread ")) {
            d.how.spread = real(p);
        } else if (accept(p, "in ")) {
            d.how.low = integer(p);
            expect(p, "..");
            d.how.high = integer(p);
        } else if (accept(p, "as ")) {
            d.stored.dtype = weft_dtype_from_name(word(p));
        } else if (accept(p, "split ")) {
            d.split = integer(p);
        } else if (accept(p, "share ")) {
            for (const char *name = word(p); strcmp(weft_sharing_names[d.sharing], name) != 0;)
                require(weft_sharing_names[++d.sharing]);
        } else if (accept(p, "grad")) {
            d.wants_gradient = true;
        } else if (accept(p, d.how.value_count ? "," : "=")) {
            require(d.how.value_count < MOST_VALUES);
            d.how.values[d.how.value_count++] = real(p);
        } else {
            more = false;
        }
    }
    return d;
}

static void add_tensor(parser *p, tensor_list *list, const char *name, const weft_type *type,
                       const filling *how) {
    weft_type *kept = allocate(p, sizeof *kept);
    *kept = *type;
    require(list->count < SKETCH_TENSORS);
    list->items[list->count++] =
        (weft_tensor){name, weft_host_tensor(kept, make_data(p, kept, how))};
}

static void add_quantised(parser *p, const char *name, const weft_type *type, double spread) {
    weft_quantised_layout layout =
        weft_quantised_layout_of(type->dtype, weft_rows(type), weft_width(type));
    weft_random_matrix *random = allocate(p, sizeof *random);
    /* The odd address makes the loader copy it, as it would from a file. */
    weft_random_matrix_place(random, layout, (char *)allocate(p, (size_t)layout.bytes + 1) + 1);
    weft_random_matrix_draw(random, 0, layout.rows, spread, (uint64_t)nrand48(p->random));
    tensor_list *list = &p->sketch->parameters;
    require(list->count < SKETCH_TENSORS);
    p->sketch->scaled[list->count] = random->matrix;
    list->items[list->count++] = (weft_tensor){name, random->matrix.codes};
}

static void parse_source(parser *p, const char *name, bool forced) {
    weft_graph *graph = p->sketch->graph;
    bool parameter = accept(p, "param "), state = accept(p, "state ");
    declaration d = parse_declaration(p);
    int rank = d.stored.rank;
    weft_value value =
        parameter ? weft_graph_parameter(graph, name, d.dtype, d.stored.dtype, d.shape, rank)
        : state   ? weft_graph_state(graph, name, d.dtype, d.shape, rank, (int)d.split)
                  : weft_graph_input(graph, name, d.dtype, d.shape, rank);
    if (d.wants_gradient)
        weft_graph_want_gradient(graph, value);
    if (d.sharing)
        weft_graph_share(graph, value, d.sharing);
    p->sketch->gradients |= d.wants_gradient;
    if (weft_is_quantised(d.stored.dtype))
        add_quantised(p, name, &d.stored, d.how.spread);
    else
        add_tensor(p, parameter ? &p->sketch->parameters : &p->sketch->inputs, name, &d.stored,
                   &d.how);
    define(p, name, value, forced, true);
}

static struct named *find_name(parser *p, const char *name) {
    for (size_t i = 0; i < p->name_count; i++)
        if (strcmp(p->names[i].name, name) == 0)
            return &p->names[i];
    fail_at(__FILE__, __LINE__, "sketch: no value \"%s\"", name);
}

static weft_value read_value(parser *p, const char *name) {
    struct named *found = find_name(p, name);
    found->needed = true;
    return found->value;
}

static void parse_seed(parser *p) {
    struct named *output = find_name(p, word(p));
    output->seed_given = true;
    expect(p, ":");
    if (accept(p, "none"))
        return;
    declaration d = parse_declaration(p);
    add_tensor(p, &p->sketch->inputs, text_of(WEFT_GRADIENT_PREFIX "%s", output->name), &d.stored,
               &d.how);
}

/* A graph that does not bind gets none: compiling it gives the error. */
static void draw_seeds(parser *p) {
    tensor_list *inputs = &p->sketch->inputs;
    weft_compile_options options = {.inputs = inputs->items, .input_count = inputs->count};
    weft_graph *bound = NULL;
    weft_status_free(weft_bind_dims(p->sketch->graph, &options, &bound));
    for (size_t i = 0; bound && i < bound->outputs.count; i++) {
        weft_named_value output = bound->outputs.items[i];
        const weft_type *type = weft_type_of(bound, output.value);
        if (weft_is_float(type->dtype) && !find_name(p, output.name)->seed_given)
            add_tensor(p, inputs, text_of(WEFT_GRADIENT_PREFIX "%s", output.name), type,
                       &(filling){.spread = 1});
    }
    weft_graph_destroy(bound);
}

static weft_arg parse_arg(parser *p, const weft_op *op) {
    const char *name = word(p);
    expect(p, "=");
    if (accept(p, "[")) {
        int64_t *list = allocate(p, MOST_ARGS * sizeof *list), count = 0;
        for (; !accept(p, "]"); accept(p, ",")) {
            require(count < MOST_ARGS);
            list[count++] =
                at_word(p) ? weft_graph_dim(p->sketch->graph, word(p), true) : integer(p);
        }
        return (weft_arg){name, WEFT_ARG_INTS, count, .list = list};
    }
    if (!at_word(p)) {
        double number = real(p);
        bool is_integer = number == floor(number) && fabs(number) < 0x1p63;
        return is_integer ? (weft_arg)WEFT_INT(name, (int64_t)number)
                          : (weft_arg)WEFT_FLOAT(name, number);
    }
    const char *text = word(p);
    if (op && weft_op_input(op, name) >= 0)
        return (weft_arg)WEFT_IN(name, read_value(p, text));
    if (strcmp(text, "true") == 0 || strcmp(text, "false") == 0)
        return (weft_arg)WEFT_FLAG(name, text[0] == 't');
    note_dtype(p, weft_dtype_from_name(text));
    return (weft_arg)WEFT_TEXT(name, text);
}

static void parse_label(parser *p) {
    int length = (int)strcspn(p->at, ";\n");
    weft_graph_label(p->sketch->graph, text_of("%.*s", length, p->at));
    p->at += length;
}

static void parse_statement(parser *p) {
    const char *names[WEFT_MAX_OUTPUTS];
    bool forced[WEFT_MAX_OUTPUTS];
    int count = 0;
    do {
        require(count < WEFT_MAX_OUTPUTS);
        names[count] = word(p);
        forced[count++] = accept(p, "!");
    } while (accept(p, ","));
    if (accept(p, ":")) {
        parse_source(p, names[0], forced[0]);
        return;
    }
    expect(p, "=");
    const char *op_name = word(p);
    const weft_op *op = weft_op_find(op_name);
    weft_arg args[MOST_ARGS];
    size_t arg_count = 0;
    expect(p, "(");
    for (; !accept(p, ")"); accept(p, ",")) {
        require(arg_count < MOST_ARGS);
        args[arg_count++] = parse_arg(p, op);
    }
    weft_value first = weft_graph_apply(p->sketch->graph, op_name, args, arg_count);
    for (int port = 0; port < count; port++)
        if (strcmp(names[port], "_") != 0)
            define(p, names[port],
                   op ? weft_graph_result(p->sketch->graph, first, op->outputs[port].name) : first,
                   forced[port], false);
}

void sketch_parse(const char *text, sketch *out) {
    *out = (sketch){.coarsest = WEFT_F32};
    assert_ok(weft_graph_create(&out->graph));
    out->graph->allows_internal = true;
    parser p = {.sketch = out, .at = text, .random = {7, 11, 13}};
    for (p.at += strspn(p.at, " ;\n"); *p.at; p.at += strspn(p.at, " ;\n"))
        (accept(&p, "seed ") ? parse_seed : accept(&p, "@") ? parse_label : parse_statement)(&p);
    for (size_t i = 0; i < p.name_count; i++)
        if (p.names[i].forced || !p.names[i].needed)
            weft_graph_output(out->graph, p.names[i].name, p.names[i].value);
    if (out->gradients)
        draw_seeds(&p);
}

void sketch_release(sketch *s) {
    weft_graph_destroy(s->graph);
    weft_arena_release(&s->arena);
}
