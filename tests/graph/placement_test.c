/* Which positions the layouts give to each rank. */
#include "tests/support/testing.h"

#include "graph/type.h"

static weft_share share_in(weft_layout layout, int64_t length, int rank, int ranks) {
    return weft_share_of(&(weft_type){WEFT_F32, 1, {length}, {WEFT_SPLIT, 0, layout}}, 0, rank,
                         ranks);
}

static void a_vocabulary_is_cut_at_multiples_of_8(void **state) {
    (void)state;
    const int64_t lengths[] = {129280, 50257};
    for (size_t i = 0; i < WEFT_COUNT(lengths); i++) {
        int64_t next = 0;
        for (int rank = 0; rank < 64; rank++) {
            weft_share share = share_in(WEFT_ALIGNED, lengths[i], rank, 64);
            assert_int_equal(share.start[0], next);
            assert_int_equal(next % 8, 0);
            assert_in_range(weft_share_size(&share), lengths[i] / 64 - 8, lengths[i] / 64 + 8);
            next += weft_share_size(&share);
        }
        assert_int_equal(next, lengths[i]);
    }
}

static void a_segment_is_dealt_out_as_a_whole_axis_would_be(void **state) {
    (void)state;
    for (weft_chunk_order order = WEFT_ZIGZAG; order <= WEFT_HEAD_TAIL; order++)
        for (int64_t length = 0; length < 30; length++)
            for (int rank = 0; rank < 12; rank++) {
                weft_share share = share_in(weft_layout_of(order, 4), 4 * length, rank, 12);
                weft_share alone = share_in((weft_layout)order, length, rank % 3, 3);
                for (int run = 0; run < 2; run++) {
                    assert_int_equal(share.start[run], rank / 3 * length + alone.start[run]);
                    assert_int_equal(share.count[run], alone.count[run]);
                }
            }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_vocabulary_is_cut_at_multiples_of_8),
        cmocka_unit_test(a_segment_is_dealt_out_as_a_whole_axis_would_be),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
