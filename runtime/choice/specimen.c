/* Nothing here knows which axis counts tokens. Axes of one length change together, the operator's
 * shape rule says whether the result is a call, and lowering it says whether the kernels stay. */
#include "runtime/choice/specimen.h"

#include "base/quantised.h"

#include <math.h>
#include <string.h>

enum {
    WORK_PER_BYTE = 64,
    MOST_BYTES = 256 << 20,
    TILE = 64, /* An axis of up to this length may well count heads, sequences or experts. */
    MOST_EXTENTS = WEFT_MAX_INPUTS * WEFT_MAX_RANK + 1,
    NO_PARTNER = -1,
    ALL_PARTNERS = -2,
};

/* All axes of one length. The last axes of narrow floats stand apart, as they need alignment. */
typedef struct extent {
    int64_t first_length;
    bool is_width, is_count, is_experts, is_fixed;
} extent;

typedef struct shrinker {
    const weft_contest *contest;
    unsigned entrants;
    weft_purpose purpose;
    weft_specimen best;
    int64_t width_step;
    int count;
    extent extents[MOST_EXTENTS];
    int64_t lengths[MOST_EXTENTS];
    int extent_of[WEFT_MAX_INPUTS][WEFT_MAX_RANK];
    int top_k_attr; /* Or -1. It has the last extent. */
} shrinker;

void weft_specimen_call(const weft_specimen *s, weft_call *out) {
    *out = (weft_call){.node = &s->node, .rank = s->rank, .ranks = s->ranks};
    memcpy(out->storage, s->storage, sizeof out->storage);
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (s->node.in[port]) {
            out->global_in[port] = &s->in[port];
            out->in[port] = weft_local_type(&s->in[port], s->rank, s->ranks);
        }
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (s->node.out[port]) {
            out->global_out[port] = &s->out[port];
            out->out[port] = weft_local_type(&s->out[port], s->rank, s->ranks);
        }
}

static bool succeeds(weft_status status) {
    bool ok = status == WEFT_OK;
    weft_status_free(status);
    return ok;
}

static bool keeps_kernels(const shrinker *s, const weft_call *call, weft_candidate candidate,
                          int processors) {
    weft_arena arena = {0};
    weft_target target = s->contest->targets[candidate];
    target.processors = processors;
    weft_lowering lowering = {.call = call, .target = &target, .arena = &arena};
    bool kept = succeeds(weft_lower(s->contest->compiler, &lowering)) &&
                weft_contest_is_covered(s->contest, candidate, &lowering);
    free(lowering.launches.items);
    weft_arena_release(&arena);
    return kept;
}

/* About the fewest with which the kernels stay, or 0. */
static int find_processors(const shrinker *s, const weft_call *call, weft_candidate candidate) {
    int all = s->contest->targets[candidate].processors;
    for (int processors = 2; s->purpose == WEFT_TO_CHECK && processors < all; processors *= 2)
        if (keeps_kernels(s, call, candidate, processors))
            return processors;
    if (s->purpose == WEFT_TO_CHECK && keeps_kernels(s, call, candidate, 1))
        return 1;
    return keeps_kernels(s, call, candidate, all) ? all : 0;
}

/* Completes a specimen from its inputs. False if it is no call, or has other kernels. */
static bool complete(const shrinker *s, weft_specimen *next) {
    weft_type out[WEFT_MAX_OUTPUTS] = {0};
    if (!succeeds(next->node.op->infer(&next->node, next->in, out)))
        return false;
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++) {
        out[port].placement = next->out[port].placement;
        next->out[port] = out[port];
    }
    weft_call call;
    weft_specimen_call(next, &call);
    for (weft_candidate c = WEFT_NEWEST; c < WEFT_PLAIN; c++)
        if (weft_is_among(c, s->entrants) && !keeps_kernels(s, &call, c, next->processors[c]) &&
            !(next->processors[c] = find_processors(s, &call, c)))
            return false;
    next->bytes = weft_call_bytes(&call);
    next->work = weft_call_cost(&call, NULL).flops + WORK_PER_BYTE * next->bytes;
    return true;
}

static bool adopt(shrinker *s, const int64_t *lengths) {
    weft_specimen next = s->best;
    for (int e = 0; e < s->count; e++)
        if (lengths[e] != s->lengths[e] &&
            (s->extents[e].is_fixed ||
             (s->extents[e].is_width && (lengths[e] - s->lengths[e]) % s->width_step)))
            return false;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        for (int axis = 0; axis < next.in[port].rank; axis++)
            next.in[port].dims[axis] = lengths[s->extent_of[port][axis]];
    if (s->top_k_attr >= 0)
        next.node.attrs[s->top_k_attr].integer = lengths[s->count - 1];
    if (!complete(s, &next))
        return false;
    s->best = next;
    memcpy(s->lengths, lengths, sizeof s->lengths);
    return true;
}

/* An extent may be tied to a multiple of itself, as a GLU's columns are to its features. */
static bool resize_with(shrinker *s, int e, int64_t length, int partner) {
    int64_t lengths[MOST_EXTENTS];
    bool has_partner = false;
    memcpy(lengths, s->lengths, sizeof lengths);
    for (int other = 0; other < s->count; other++)
        if (other != e && (partner == other || partner == ALL_PARTNERS) &&
            lengths[other] % s->lengths[e] == 0) {
            lengths[other] = lengths[other] / s->lengths[e] * length;
            has_partner = true;
        }
    lengths[e] = length;
    return has_partner == (partner != NO_PARTNER) && adopt(s, lengths);
}

static bool resize(shrinker *s, int e, int64_t length) {
    for (int partner = NO_PARTNER; partner < s->count; partner++)
        if (resize_with(s, e, length, partner))
            return true;
    return resize_with(s, e, length, ALL_PARTNERS);
}

/* Keeps as many of the low bits as it can, and always the lowest. */
static bool halve(shrinker *s, int e) {
    static const int64_t steps[] = {TILE, 8, 2};
    for (size_t i = 0; i < WEFT_COUNT(steps); i++) {
        int64_t cut = s->lengths[e] / (2 * steps[i]) * steps[i];
        if (cut && resize(s, e, s->lengths[e] - cut))
            return true;
    }
    return false;
}

/* Stages of shrinking, from the one that costs a trial least. Experts go before tokens, so that
 * each keeps enough rows for its tiles. */
typedef enum stage { EXPERTS, LONG_AXES, COUNTS, SHORT_AXES } stage;

/* Which extent goes first in a stage; 0 for one that takes no part. Few heads stay fewer than many,
 * so that queries still share their keys. */
static int64_t urgency(const shrinker *s, int e, stage now) {
    const extent *x = &s->extents[e];
    int64_t length = s->lengths[e];
    if (now == EXPERTS)
        return x->is_experts && length > 16 ? length : 0;
    if (now == LONG_AXES)
        return !x->is_count && length > 5 * TILE / 2 ? length : 0;
    if (now == COUNTS)
        return x->is_count && length > (x->first_length > 8 ? 4 : 2) ? INT64_MAX - length : 0;
    return !x->is_width && length > 16 ? length : 0;
}

static bool halve_one(shrinker *s, stage now) {
    bool tried[MOST_EXTENTS] = {0};
    for (;;) {
        int next = -1;
        for (int e = 0; e < s->count; e++)
            if (!tried[e] && urgency(s, e, now) > (next < 0 ? 0 : urgency(s, next, now)))
                next = e;
        if (next < 0 || halve(s, next))
            return next >= 0;
        tried[next] = true;
    }
}

static bool exceeds(const shrinker *s, int64_t work) {
    return s->best.work > work || s->best.bytes > MOST_BYTES;
}

static void shrink(shrinker *s, int64_t work) {
    while (exceeds(s, work))
        if (!halve_one(s, EXPERTS) && !halve_one(s, LONG_AXES) && !halve_one(s, COUNTS) &&
            !(exceeds(s, 4 * work) && halve_one(s, SHORT_AXES)))
            return;
}

/* The verdict also serves lengths that end inside a tile. */
static void fray(shrinker *s) {
    for (int e = 0; e < s->count; e++)
        if (s->lengths[e] > TILE && s->lengths[e] % TILE == 0 && !resize(s, e, s->lengths[e] + 2))
            resize(s, e, s->lengths[e] + 8);
}

static bool is_cut(const weft_type *type, int axis) {
    const weft_placement *at = &type->placement;
    return (at->spread == WEFT_SPLIT && at->axis == axis) ||
           (at->region.lanes && (at->region.token_axis == axis || at->region.head_axis == axis));
}

static int add_extent(shrinker *s, int64_t length, bool is_width, bool is_count) {
    s->extents[s->count] = (extent){length, is_width, is_count, .is_fixed = length == 0};
    s->lengths[s->count] = length;
    return s->count++;
}

static void find_extents(shrinker *s) {
    s->width_step = 8;
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        const weft_type *type = &s->best.in[port];
        bool is_narrow =
            weft_is_fp8(type->dtype) || (weft_is_float(type->dtype) && type->dtype != WEFT_F32);
        s->width_step = weft_is_quantised(s->best.storage[port]) ? WEFT_MXFP4_BLOCK : s->width_step;
        for (int axis = 0; axis < type->rank; axis++) {
            bool is_width = is_narrow && axis == type->rank - 1;
            int64_t length = type->dims[axis];
            int e = 0;
            while (e < s->count && (s->lengths[e] != length || s->extents[e].is_width != is_width))
                e++;
            if (e == s->count)
                add_extent(s, length, is_width, !is_width && length <= TILE);
            s->extents[e].is_experts |= port == weft_op_input(s->best.node.op, "counts");
            s->extents[e].is_count |= s->extents[e].is_experts;
            s->extents[e].is_fixed |= is_cut(type, axis);
            s->extent_of[port][axis] = e;
        }
    }
    s->top_k_attr = weft_op_attr(s->best.node.op, "top_k");
    if (s->top_k_attr >= 0)
        add_extent(s, s->best.node.attrs[s->top_k_attr].integer, false, true);
}

/* Run-time values that make a result easier to judge: logits of about 1, whose exponentials stay
 * finite beside a made-up lse, and the scores behind a choice of keys. */
static void condition(weft_specimen *specimen) {
    static const char *const scales[] = {"scale", "sink_scale"};
    weft_node *node = &specimen->node;
    int q = weft_op_input(node->op, "q"), scores = weft_op_output(node->op, "scores");
    for (size_t i = 0; q >= 0 && i < WEFT_COUNT(scales); i++) {
        int attr = weft_op_attr(node->op, scales[i]);
        if (attr < 0 || (node->attrs[attr].given && fabs(node->attrs[attr].real) < 1e-20))
            continue;
        double scale = 2 / sqrt((double)weft_max(weft_width(&specimen->in[q]), 1));
        node->attrs[attr] = (weft_attr){true, .real = copysign(scale, node->attrs[attr].real)};
    }
    if (scores >= 0)
        node->out[scores] = node->out[0];
}

/* The first call of a job has hardly any keys in its cache, and yet chooses for all that follow. */
static void lengthen_cache(shrinker *s) {
    enum { PAGES = 1024 };
    static const char *const caches[] = {"k", "v"};
    weft_specimen longer = s->best;
    int table = weft_op_input(longer.node.op, "page_table");
    if (table < 0 || !longer.node.in[table] || longer.in[table].dims[1] >= PAGES)
        return;
    longer.in[table].dims[1] = PAGES;
    for (size_t i = 0; i < WEFT_COUNT(caches); i++) {
        int port = weft_op_input(longer.node.op, caches[i]);
        if (port >= 0 && longer.node.in[port])
            longer.in[port].dims[0] = longer.in[table].dims[0] * PAGES;
    }
    if (complete(s, &longer))
        s->best = longer;
}

/* On one rank no axis is fixed, and no mask can hide all of a rank's keys. */
typedef enum origin { OWN_SHARE, ALL_SHARES, AS_PLACED, ORIGINS } origin;

static weft_type type_from(origin from, const weft_type *local, const weft_type *global) {
    if (!global)
        return (weft_type){0};
    weft_type type = from == OWN_SHARE ? *local : *global;
    if (from != AS_PLACED) /* Being partial is part of what an expert's table means. */
        type.placement = (weft_placement){
            weft_is_partial(global->placement) ? global->placement.spread : WEFT_REPLICATED};
    return type;
}

static bool start(shrinker *s, origin from) {
    const weft_call *call = &s->contest->call;
    s->best = (weft_specimen){.node = *call->node,
                              .rank = from == AS_PLACED ? call->rank : 0,
                              .ranks = from == AS_PLACED ? call->ranks : 1};
    memcpy(s->best.storage, call->storage, sizeof call->storage);
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        s->best.in[port] = type_from(from, &call->in[port], call->global_in[port]);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        s->best.out[port] = type_from(from, &call->out[port], call->global_out[port]);
    for (weft_candidate c = WEFT_NEWEST; c <= WEFT_PLAIN; c++)
        s->best.processors[c] = s->contest->targets[c].processors;
    condition(&s->best);
    return complete(s, &s->best);
}

weft_status weft_specimen_make(const weft_contest *contest, unsigned entrants, weft_purpose purpose,
                               int64_t work, weft_specimen *out) {
    shrinker s = {.contest = contest, .entrants = entrants, .purpose = purpose};
    origin from = OWN_SHARE;
    while (from < ORIGINS && !start(&s, from))
        from++;
    WEFT_EXPECT(from < ORIGINS, WEFT_E_UNSUPPORTED, "no other call has the same kernels");
    lengthen_cache(&s);
    find_extents(&s);
    shrink(&s, work);
    if (purpose == WEFT_TO_CHECK)
        fray(&s);
    *out = s.best;
    weft_call call;
    weft_specimen_call(&s.best, &call);
    for (weft_candidate c = WEFT_NEWEST; c < WEFT_PLAIN; c++) {
        int fewest = weft_is_among(c, entrants) ? find_processors(&s, &call, c) : 0;
        out->processors[c] = fewest ? fewest : out->processors[c];
    }
    return WEFT_OK;
}
