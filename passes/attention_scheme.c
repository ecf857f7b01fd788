/* The modes as schemes, what each costs, and the choice among them. */
#include "passes/attention_scheme.h"

#include "graph/ops/attention_sharding.h"
#include "graph/ops/exchange.h"

#include <math.h>

const char *const weft_cp_mode_names[] = {"auto", "all-gather", "head-tail",
                                          "ring", "a2a",        "a2a+ring"};

enum { Q = WEFT_ATTENTION_Q, K = WEFT_ATTENTION_K, V = WEFT_ATTENTION_V };

/* The share of a rank's memory that one node's keys, values and their gradients may take. */
static const double KEY_MEMORY_SHARE = 0.125;

typedef struct subject {
    const weft_node *node;
    const weft_pass_target *target;
    weft_type in[WEFT_MAX_INPUTS];
    weft_attention_outline outline;
    int segments, sharers; /* The latter are the ranks of one segment. */
} subject;

/* Of the busiest rank. Bytes are those of the forward pass. */
typedef struct estimate {
    double sent_bytes, key_bytes, seconds;
} estimate;

static bool is_split_by_token(const subject *s, int port) {
    return s->in[port].placement.spread == WEFT_SPLIT &&
           s->in[port].placement.axis == s->outline.token_axis;
}

/* The largest divisor that does not exceed the square root. */
static int lanes_beside_ring(int ranks) {
    int lanes = 1;
    for (int divisor = 2; divisor * divisor <= ranks; divisor++)
        lanes = ranks % divisor == 0 ? divisor : lanes;
    return lanes;
}

static weft_region region_of(const subject *s, int port, int lanes) {
    return (weft_region){.lanes = lanes,
                         .layout = s->in[port].placement.layout,
                         .heads = s->outline.heads,
                         .kv_heads = s->outline.kv_heads};
}

static weft_scheme scheme_of(const subject *s, weft_cp_mode mode) {
    int ranks = s->sharers;
    int lanes = mode == WEFT_CP_A2A        ? ranks
                : mode == WEFT_CP_A2A_RING ? lanes_beside_ring(ranks)
                                           : 1;
    weft_scheme scheme = {
        .name = weft_cp_mode_names[mode], .queries = region_of(s, Q, lanes), .steps = 1};
    if (mode == WEFT_CP_HEAD_TAIL)
        scheme.queries.layout = weft_layout_of(WEFT_HEAD_TAIL, s->segments);
    if (mode == WEFT_CP_HEAD_TAIL || mode == WEFT_CP_ALL_GATHER) {
        if (s->segments > 1) {
            scheme.keys = region_of(s, K, 1);
            scheme.keys.whole_segment = true;
        }
    } else {
        scheme.keys = region_of(s, K, lanes);
        scheme.steps = ranks / lanes;
        scheme.passes_along = true;
    }
    return scheme;
}

/* Queries stay where they are, and only the keys within their window come to them. */
static weft_scheme border_scheme(const subject *s) {
    weft_scheme scheme = {.name = "border", .queries = region_of(s, Q, 1), .steps = 1};
    scheme.keys = scheme.queries;
    scheme.keys.queries = s->outline.queries;
    scheme.keys.before = s->outline.before;
    scheme.keys.after = s->outline.after;
    return scheme;
}

static weft_type placed(const subject *s, int port, weft_region region) {
    weft_type type = s->in[port];
    type.placement = weft_attention_placement(s->node, port, &type, region, s->target->ranks);
    return type;
}

static double held_bytes(const subject *s, int port, weft_region region) {
    weft_type type = placed(s, port, region);
    return (double)weft_capacity_bytes(&type, s->target->ranks);
}

static double arriving_bytes(const subject *s, int port, weft_region region) {
    return (double)weft_arriving_bytes(&s->in[port], placed(s, port, region).placement,
                                       s->target->ranks);
}

static estimate estimate_of(const subject *s, const weft_scheme *scheme) {
    const weft_rates *rates = &s->target->rates;
    double hops = scheme->steps - 1, queries = held_bytes(s, Q, scheme->queries);
    double keys = held_bytes(s, K, scheme->keys) + held_bytes(s, V, scheme->keys);
    /* The result goes back the way that the queries came. */
    double query_bytes = 2 * arriving_bytes(s, Q, scheme->queries);
    double key_bytes = arriving_bytes(s, K, scheme->keys) + arriving_bytes(s, V, scheme->keys);
    double messages = 2.0 * (query_bytes > 0) + 2.0 * (key_bytes > 0) + 2 * hops;
    double widening = (double)sizeof(float) / (double)weft_dtype_size(s->in[Q].dtype);

    double compute = s->outline.flops * queries / fmax((double)weft_type_bytes(&s->in[Q]), 1) /
                     rates->flops_per_second;
    /* Each further step writes an f32 result, and merges it: four trips through memory. */
    double merges = hops * 4 * widening * queries / rates->memory_bytes_per_second;
    double exposed = (query_bytes + key_bytes) / rates->link_bytes_per_second;
    double hidden = hops * keys / rates->link_bytes_per_second;
    estimate e = {.sent_bytes = query_bytes + key_bytes + hops * keys,
                  .key_bytes = keys * (hops ? 2 : 1),
                  .seconds = fmax(compute + merges, hidden + compute / scheme->steps) + exposed +
                             messages * rates->message_seconds};
    if (s->target->gradients) { /* The keys move again, and f32 gradients move back. */
        double growth = scheme->keys.lanes == s->sharers ? 1 : 1 + widening;
        e.key_bytes *= 1 + widening;
        e.seconds += fmax(2.5 * compute + 2 * merges, growth * hidden) + growth * exposed +
                     2 * messages * rates->message_seconds;
    }
    return e;
}

/* A window's border takes the place of any mode that would send more. */
static weft_scheme requested(const subject *s, weft_cp_mode mode, weft_text *why) {
    weft_scheme own = scheme_of(s, mode), border = border_scheme(s);
    if (!s->outline.windowed || s->target->cp_fallback)
        return own;
    estimate theirs = estimate_of(s, &own), ours = estimate_of(s, &border);
    if (ours.sent_bytes >= theirs.sent_bytes)
        return own;
    weft_text_printf(why, "%.0f bytes a rank, where %s would send %.0f", ours.sent_bytes, own.name,
                     theirs.sent_bytes);
    /* A ring promises memory for two shards, so a wider border arrives one shard at a time. */
    if (own.steps > 1 && ours.key_bytes > theirs.key_bytes) {
        border.keys.one_shard = true;
        border.steps = s->sharers;
    }
    return border;
}

static weft_scheme cheapest(const subject *s, weft_text *why) {
    int lanes = lanes_beside_ring(s->sharers), count = 3;
    weft_scheme schemes[5] = {scheme_of(s, WEFT_CP_ALL_GATHER), scheme_of(s, WEFT_CP_RING),
                              scheme_of(s, WEFT_CP_A2A)};
    if (lanes > 1)
        schemes[count++] = scheme_of(s, WEFT_CP_A2A_RING);
    weft_scheme border = border_scheme(s);
    if (s->outline.windowed &&
        estimate_of(s, &border).sent_bytes < estimate_of(s, &schemes[0]).sent_bytes)
        schemes[count++] = border;

    double room = KEY_MEMORY_SHARE * s->target->rates.memory_bytes;
    estimate least = {0};
    int best = 0;
    weft_text_printf(why, "estimated");
    for (int i = 0; i < count; i++) {
        estimate e = estimate_of(s, &schemes[i]);
        weft_text_printf(why, "%s %s %.3g ms%s", i ? "," : "", schemes[i].name, 1e3 * e.seconds,
                         e.key_bytes > room ? " but too large" : "");
        bool both_fit = e.key_bytes <= room && least.key_bytes <= room;
        if (i == 0 || (both_fit ? e.seconds < least.seconds : e.key_bytes < least.key_bytes)) {
            best = i;
            least = e;
        }
    }
    return schemes[best];
}

weft_scheme weft_choose_scheme(weft_graph *graph, const weft_node *node,
                               const weft_pass_target *target) {
    subject s = {.node = node, .target = target};
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        s.in[port] = *weft_type_of(graph, node->in[port]);
    s.outline = weft_outline_attention(node, s.in);
    if (!is_split_by_token(&s, Q))
        return (weft_scheme){0};
    s.segments = weft_segments_of(s.in[Q].placement.layout);
    s.sharers = target->ranks / s.segments;

    weft_text why = {0}, note = {0};
    weft_scheme scheme;
    if (s.outline.shared_kv || !is_split_by_token(&s, K)) {
        scheme = scheme_of(&s, WEFT_CP_ALL_GATHER);
        scheme.keys = (weft_region){0};
        scheme.name = "local";
        weft_text_printf(&why, "every rank has the keys");
    } else if (s.sharers == 1) {
        scheme = scheme_of(&s, WEFT_CP_RING);
        scheme.name = "local";
        weft_text_printf(&why, "every rank has whole sequences");
    } else {
        scheme = target->cp_mode == WEFT_CP_AUTO ? cheapest(&s, &why)
                                                 : requested(&s, target->cp_mode, &why);
    }
    weft_text_printf(&note, "%s%s%s", scheme.name, why.count ? ": " : "",
                     why.count ? why.items : "");
    if (why.failed || note.failed)
        weft_graph_note(graph, weft_out_of_memory());
    scheme.note = weft_graph_keep_text(graph, note.items);
    weft_text_release(&why);
    weft_text_release(&note);
    return scheme;
}
