/* The trees of gaps agree with a plain map of which bytes are free. */
#include "passes/gaps.h"
#include "tests/support/testing.h"

enum { BYTES = 300 };

/* The first gap at or after `from`, or an empty one. */
static weft_gap next_gap(const bool *is_free, int64_t from) {
    weft_gap gap = {from, from};
    while (gap.begin < BYTES && !is_free[gap.begin])
        gap.end = ++gap.begin;
    while (gap.end < BYTES && is_free[gap.end])
        gap.end++;
    return gap;
}

static void assert_same_gap(weft_gap a, weft_gap b) {
    assert_int_equal(a.begin, b.begin);
    assert_int_equal(a.end, b.end);
}

static void compare_answers(const weft_gaps *gaps, const bool *is_free, int64_t wanted) {
    weft_gap smallest = {0}, largest = {0}, last = {0};
    for (weft_gap gap = next_gap(is_free, 0); gap.begin < BYTES; gap = next_gap(is_free, gap.end)) {
        int64_t bytes = weft_gap_bytes(gap);
        if (bytes >= wanted && (!smallest.end || bytes < weft_gap_bytes(smallest)))
            smallest = gap;
        if (bytes > weft_gap_bytes(largest))
            largest = gap;
        last = gap;
    }
    assert_same_gap(weft_gaps_smallest(gaps, wanted), smallest);
    assert_same_gap(weft_gaps_largest(gaps), largest);
    assert_same_gap(weft_gaps_last(gaps), last);
}

static void agrees_with_a_map(void **state) {
    (void)state;
    unsigned short random[3] = {1, 2, 3};
    bool is_free[BYTES] = {0};
    weft_gaps gaps = {0};
    for (int step = 0; step < 5000; step++) {
        compare_answers(&gaps, is_free, 1 + nrand48(random) % 12);
        int64_t begin = nrand48(random) % BYTES, end = begin, most = 1 + nrand48(random) % 8;
        bool was_free = is_free[begin];
        for (; end < BYTES && end - begin < most && is_free[end] == was_free; end++)
            is_free[end] = !was_free;
        weft_gap gap = {begin, end};
        assert_ok(was_free ? weft_gaps_take(&gaps, gap) : weft_gaps_add(&gaps, gap));
    }
    weft_gaps_release(&gaps);
}

static void refuses_what_is_not_free(void **state) {
    (void)state;
    weft_gaps gaps = {0};
    assert_ok(weft_gaps_add(&gaps, (weft_gap){4, 8}));
    assert_error(weft_gaps_take(&gaps, (weft_gap){3, 5}), WEFT_E_COMPILE, "overlap");
    assert_error(weft_gaps_take(&gaps, (weft_gap){7, 9}), WEFT_E_COMPILE, "overlap");
    weft_gaps_release(&gaps);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_a_map),
                                       cmocka_unit_test(refuses_what_is_not_free)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
