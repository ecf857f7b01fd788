#include "passes/gaps.h"

#include "base/array.h"

#include <search.h>

typedef int (*ordering)(const void *, const void *);

static int compare(int64_t a, int64_t b) {
    return (a > b) - (a < b);
}

static int by_place(const void *left, const void *right) {
    const weft_gap *a = left, *b = right;
    return compare(a->end, b->end);
}

static int by_size(const void *left, const void *right) {
    int order = compare(weft_gap_bytes(*(weft_gap *)left), weft_gap_bytes(*(weft_gap *)right));
    return order ? order : by_place(left, right);
}

typedef struct search {
    weft_gap key;
    ordering order;
    weft_gap *before, *from; /* The last gap before the key, and the first of the others. */
} search;

/* tfind knows only exact matches, but on its way down it passes both neighbours of a key. */
static int note_neighbour(const void *key, const void *gap) {
    search *s = (search *)key;
    bool is_before = s->order(gap, &s->key) < 0;
    *(is_before ? &s->before : &s->from) = (weft_gap *)gap;
    return is_before ? 1 : -1;
}

static search look_around(void *const *tree, ordering order, weft_gap key) {
    search s = {.key = key, .order = order};
    tfind(&s, tree, note_neighbour);
    return s;
}

static weft_gap *first_to_reach(const weft_gaps *gaps, int64_t offset) {
    return look_around(&gaps->by_place, by_place, (weft_gap){offset, offset}).from;
}

static weft_gap discard(weft_gaps *gaps, weft_gap *gap) {
    weft_gap was = *gap;
    tdelete(gap, &gaps->by_place, by_place);
    tdelete(gap, &gaps->by_size, by_size);
    free(gap);
    return was;
}

static weft_status insert(weft_gaps *gaps, weft_gap gap) {
    if (!weft_gap_bytes(gap))
        return WEFT_OK;
    weft_gap *kept = malloc(sizeof *kept);
    if (!kept)
        return weft_out_of_memory();
    *kept = gap;
    if (tsearch(kept, &gaps->by_place, by_place) && tsearch(kept, &gaps->by_size, by_size))
        return WEFT_OK;
    discard(gaps, kept);
    return weft_out_of_memory();
}

weft_status weft_gaps_add(weft_gaps *gaps, weft_gap freed) {
    for (weft_gap *next; (next = first_to_reach(gaps, freed.begin)) && next->begin <= freed.end;) {
        weft_gap joined = discard(gaps, next);
        freed = (weft_gap){weft_min(freed.begin, joined.begin), weft_max(freed.end, joined.end)};
    }
    return insert(gaps, freed);
}

weft_status weft_gaps_take(weft_gaps *gaps, weft_gap taken) {
    if (!weft_gap_bytes(taken))
        return WEFT_OK;
    weft_gap *holder = first_to_reach(gaps, taken.end);
    WEFT_EXPECT(holder && holder->begin <= taken.begin, WEFT_E_COMPILE,
                "two tensors in use overlap");
    weft_gap whole = discard(gaps, holder);
    WEFT_RETURN_IF(insert(gaps, (weft_gap){whole.begin, taken.begin}));
    return insert(gaps, (weft_gap){taken.end, whole.end});
}

static weft_gap or_empty(const weft_gap *gap) {
    return gap ? *gap : (weft_gap){0};
}

static const weft_gap everything = {0, INT64_MAX};

weft_gap weft_gaps_smallest(const weft_gaps *gaps, int64_t least_bytes) {
    return or_empty(look_around(&gaps->by_size, by_size, (weft_gap){0, least_bytes}).from);
}

weft_gap weft_gaps_largest(const weft_gaps *gaps) {
    weft_gap largest = or_empty(look_around(&gaps->by_size, by_size, everything).before);
    return weft_gaps_smallest(gaps, weft_gap_bytes(largest));
}

weft_gap weft_gaps_last(const weft_gaps *gaps) {
    return or_empty(look_around(&gaps->by_place, by_place, everything).before);
}

static void keep(void *gap) {
    (void)gap;
}

void weft_gaps_release(weft_gaps *gaps) {
    tdestroy(gaps->by_size, keep);
    tdestroy(gaps->by_place, free);
    *gaps = (weft_gaps){0};
}
