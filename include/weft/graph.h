/* Building, reading, writing and inspecting graphs. docs/graphs.md lists the operators.
 *
 * A graph keeps its first error: after one, builder calls do nothing and return WEFT_NO_VALUE, and
 * weft_graph_check reports it. Strings and arrays are copied. One thread edits a graph at a time;
 * otherwise any number may read or compile it. See also weft.h. */
#ifndef WEFT_GRAPH_H
#define WEFT_GRAPH_H

#include <weft/tensor.h>

typedef struct weft_graph weft_graph;

/* A tensor in a graph. */
typedef int32_t weft_value;
#define WEFT_NO_VALUE 0

WEFT_API weft_status weft_graph_create(weft_graph **out);
WEFT_API void weft_graph_destroy(weft_graph *graph);

/* Reports the first builder error, or a fault in the graph's structure. Shapes are checked when
 * the graph is compiled, since only then do symbolic dims have sizes. */
WEFT_API weft_status weft_graph_check(const weft_graph *graph);

/* A symbolic dim, as a negative number to use in shapes. Context parallelism may shard one that
 * any call marked as a `sequence`. */
WEFT_API int64_t weft_graph_dim(weft_graph *graph, const char *name, bool sequence);

/* A tensor that each run supplies. */
WEFT_API weft_value weft_graph_input(weft_graph *graph, const char *name, weft_dtype dtype,
                                     const int64_t *shape, int rank);

/* A tensor that comes from a weft_weights. Operators see `dtype`; memory may hold `storage`. */
WEFT_API weft_value weft_graph_parameter(weft_graph *graph, const char *name, weft_dtype dtype,
                                         weft_dtype storage, const int64_t *shape, int rank);

/* Marks a float input or parameter X. A plan compiled with `gradients` then has the output
 * "grad.X", in X's shape: in X's dtype for an input, and in f32 for a parameter. */
WEFT_API void weft_graph_want_gradient(weft_graph *graph, weft_value value);

/* Why ranks hold only their share of a weight's first axis. See docs/scaling.md. */
typedef enum weft_sharing {
    WEFT_SHARE_NOTHING,
    WEFT_SHARE_EXPERTS,    /* Each rank computes with its own. */
    WEFT_SHARE_VOCABULARY, /* The same, for the rows of an embedding or an output projection. */
    WEFT_SHARE_AT_REST,    /* It is gathered for the nodes that read it, and dropped again. */
} weft_sharing;

/* For a parameter, or an input without a sequence dim. It changes no result. */
WEFT_API void weft_graph_share(weft_graph *graph, weft_value weight, weft_sharing sharing);

typedef enum weft_arg_kind {
    WEFT_ARG_VALUE, /* An input port, in `integer`. WEFT_NO_VALUE leaves an optional one out. */
    WEFT_ARG_INT,
    WEFT_ARG_BOOL, /* In `integer`. */
    WEFT_ARG_FLOAT,
    WEFT_ARG_TEXT,
    WEFT_ARG_INTS, /* `integer` entries at `list`. */
} weft_arg_kind;

/* An input port or an attribute. */
typedef struct weft_arg {
    const char *name;
    weft_arg_kind kind;
    int64_t integer;
    double real;
    const char *text;
    const int64_t *list;
} weft_arg;

/* Adds a node and returns its first output. */
WEFT_API weft_value weft_graph_apply(weft_graph *graph, const char *op, const weft_arg *args,
                                     size_t count);

/* The output `port` of the node that made `sibling`. */
WEFT_API weft_value weft_graph_result(weft_graph *graph, weft_value sibling, const char *port);

/* Names the nodes added from now on, in errors and traces: "layers.3.attention". Null ends it. */
WEFT_API void weft_graph_label(weft_graph *graph, const char *label);

/* Makes `value` an output of the graph. */
WEFT_API void weft_graph_output(weft_graph *graph, const char *name, weft_value value);

#ifndef __cplusplus
/* y = WEFT_APPLY(graph, "rms_norm", WEFT_IN("x", x), WEFT_IN("weight", w), WEFT_FLOAT("eps", e)) */
#define WEFT_APPLY(graph, op, ...)                               \
    weft_graph_apply(graph, op, (const weft_arg[]){__VA_ARGS__}, \
                     sizeof((const weft_arg[]){__VA_ARGS__}) / sizeof(weft_arg))
#define WEFT_IN(port, value) {.name = (port), .kind = WEFT_ARG_VALUE, .integer = (value)}
#define WEFT_INT(attr, value) {.name = (attr), .kind = WEFT_ARG_INT, .integer = (value)}
#define WEFT_FLAG(attr, value) {.name = (attr), .kind = WEFT_ARG_BOOL, .integer = (value)}
#define WEFT_FLOAT(attr, value) {.name = (attr), .kind = WEFT_ARG_FLOAT, .real = (value)}
#define WEFT_TEXT(attr, value) {.name = (attr), .kind = WEFT_ARG_TEXT, .text = (value)}
#define WEFT_INTS(attr, ...)                                                 \
    {                                                                        \
        .name = (attr), .kind = WEFT_ARG_INTS,                               \
        .integer = sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
        .list = (const int64_t[]) {                                          \
            __VA_ARGS__                                                      \
        }                                                                    \
    }
#endif

/* The weft-graph/1 file. */
WEFT_API weft_status weft_graph_load(const char *path, weft_graph **out);
WEFT_API weft_status weft_graph_save(const weft_graph *graph, const char *path);

typedef enum weft_dump_format { WEFT_DUMP_TEXT, WEFT_DUMP_DOT } weft_dump_format;

/* The graph for people or for Graphviz. Free the text with weft_free. */
WEFT_API weft_status weft_graph_dump(const weft_graph *graph, weft_dump_format format, char **out);

/* Inspecting and editing, as a pass does. Returned strings live as long as the graph. */

/* The index-th parameter's or symbolic dim's name, or null past the last. A caller that does not
 * need `sequence` may pass null. */
WEFT_API const char *weft_graph_parameter_name(const weft_graph *graph, size_t index);
WEFT_API const char *weft_graph_dim_name(const weft_graph *graph, size_t index, bool *sequence);

WEFT_API size_t weft_graph_node_count(const weft_graph *graph);
WEFT_API const char *weft_graph_node_op(const weft_graph *graph, size_t node);

/* Reads an input port, an output port or an attribute. False if it is absent, or has a default that
 * depends on the inputs. */
WEFT_API bool weft_graph_node_arg(const weft_graph *graph, size_t node, const char *name,
                                  weft_arg *out);

/* The node that makes `value`, or -1 for an input. */
WEFT_API int64_t weft_graph_producer(const weft_graph *graph, weft_value value);

/* Fills in the shape of `value` and returns its rank; -1 before the dims have sizes. */
WEFT_API int weft_graph_value_type(const weft_graph *graph, weft_value value, weft_dtype *dtype,
                                   int64_t shape[WEFT_MAX_RANK]);

/* In a pass: makes everything that reads `old` read `replacement`, which may not depend on it. */
WEFT_API void weft_graph_replace(weft_graph *graph, weft_value old, weft_value replacement);

#endif
