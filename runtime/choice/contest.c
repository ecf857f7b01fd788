#include "runtime/choice/contest.h"

#include "runtime/kernels.h"

static bool is_same(weft_digest a, weft_digest b) {
    return a.low == b.low && a.high == b.high;
}

static bool has(const weft_recipe_set *set, weft_digest recipe) {
    for (size_t i = 0; i < set->count; i++)
        if (is_same(set->items[i], recipe))
            return true;
    return false;
}

static weft_status collect(const weft_lowering *lowering, const weft_recipe_set *but,
                           weft_recipe_set *set) {
    for (size_t i = 0; i < lowering->launches.count; i++) {
        weft_digest recipe = weft_recipe_digest(&lowering->launches.items[i].recipe);
        if (!has(set, recipe) && !has(but, recipe))
            WEFT_RETURN_IF(WEFT_PUSH(set, recipe));
    }
    return WEFT_OK;
}

/* The same in any order. */
static weft_digest digest_of(const weft_recipe_set *set) {
    weft_digest sum = {0};
    for (size_t i = 0; i < set->count; i++)
        sum = (weft_digest){sum.low + set->items[i].low, sum.high + set->items[i].high};
    return sum;
}

/* A later candidate whose rule refuses the call, as too large for its grid, has no launches. */
static weft_status lower(weft_contest *contest, const weft_target *target, weft_lowering *out) {
    *out = (weft_lowering){.call = &contest->call, .target = target, .arena = &contest->arena};
    weft_status status = weft_lower(contest->compiler, out);
    if (target->candidate == WEFT_NEWEST || weft_status_code(status) != WEFT_E_UNSUPPORTED)
        return status;
    weft_status_free(status);
    out->launches.count = 0;
    return WEFT_OK;
}

/* On a huge card the plain rules split every job that they can. So these include the kernels that
 * join the parts, which come and go with the length. */
static weft_status find_plain_recipes(weft_contest *contest, weft_recipe_set *out) {
    enum { HUGE_CARD = 1 << 16 };
    weft_status status = WEFT_OK;
    weft_target huge = contest->targets[WEFT_PLAIN];
    huge.processors = HUGE_CARD;
    weft_lowering split = {0};
    WEFT_TRY(lower(contest, &huge, &split));
    WEFT_TRY(collect(&split, out, out));
    WEFT_TRY(collect(&contest->lowerings[WEFT_PLAIN], out, out));
done:
    free(split.launches.items);
    return status;
}

/* A verdict from an empty or tiny call says little about a large one. A paged call's cost grows
 * with the cache while a model decodes, so it counts as if that always had the same length. */
static uint64_t size_class(const weft_call *call) {
    enum { USUAL_KEYS = 4096 };
    static const int64_t bounds[] = {1, INT64_C(1) << 22, INT64_C(1) << 30, INT64_C(1) << 35};
    int table = weft_op_input(call->node->op, "page_table"), q = weft_op_input(call->node->op, "q");
    int64_t flops = table >= 0 && call->node->in[table] && q >= 0
                        ? weft_elements(&call->in[q]) * 4 * USUAL_KEYS
                        : weft_call_cost(call, NULL).flops;
    uint64_t class = 0;
    while (class < WEFT_COUNT(bounds) && flops >= bounds[class])
        class += 1;
    return class;
}

static void find_entrants(weft_contest *contest) {
    weft_digest parts[WEFT_PLAIN + 1];
    for (weft_candidate c = WEFT_NEWEST; c < WEFT_PLAIN; c++) {
        parts[c] = digest_of(&contest->own[c]);
        bool is_new = contest->own[c].count > 0;
        for (weft_candidate before = WEFT_NEWEST; before < c; before++)
            is_new &= !is_same(parts[before], parts[c]);
        contest->entrants |= (unsigned)is_new << c;
    }
    parts[WEFT_PLAIN] = (weft_digest){size_class(&contest->call), 0};
    contest->key = weft_digest_of(parts, sizeof parts);
}

weft_status weft_contest_open(const weft_compiler *compiler, const weft_target *target,
                              const weft_call *call, weft_contest *out) {
    weft_status status = WEFT_OK;
    weft_recipe_set plain = {0};
    *out = (weft_contest){.compiler = compiler, .call = *call};
    for (weft_candidate c = WEFT_NEWEST; c <= WEFT_PLAIN; c++) {
        out->targets[c] = *target;
        out->targets[c].candidate = c;
        WEFT_TRY(lower(out, &out->targets[c], &out->lowerings[c]));
    }
    WEFT_TRY(find_plain_recipes(out, &plain));
    for (weft_candidate c = WEFT_NEWEST; c < WEFT_PLAIN; c++)
        WEFT_TRY(collect(&out->lowerings[c], &plain, &out->own[c]));
    if (out->own[WEFT_NEWEST].count)
        find_entrants(out);
done:
    free(plain.items);
    return status;
}

void weft_contest_release(weft_contest *contest) {
    for (weft_candidate c = WEFT_NEWEST; c <= WEFT_PLAIN; c++)
        free(contest->lowerings[c].launches.items);
    for (weft_candidate c = WEFT_NEWEST; c < WEFT_PLAIN; c++)
        free(contest->own[c].items);
    weft_arena_release(&contest->arena);
    *contest = (weft_contest){0};
}

bool weft_contest_is_covered(const weft_contest *contest, weft_candidate candidate,
                             const weft_lowering *lowering) {
    const weft_recipe_set *own = &contest->own[candidate];
    for (size_t i = 0; i < own->count; i++) {
        size_t k = 0;
        while (k < lowering->launches.count &&
               !is_same(weft_recipe_digest(&lowering->launches.items[k].recipe), own->items[i]))
            k++;
        if (k == lowering->launches.count)
            return false;
    }
    return true;
}
