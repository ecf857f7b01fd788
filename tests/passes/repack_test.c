/* The second try at a memory plan. */
#include "passes/repack.h"
#include "tests/support/sketch.h"

enum { COUNT = 4 };

/* At most 13 bytes are in use at once, but placing the largest first takes 18. */
static int64_t repacked_bytes(int64_t before, int64_t goal) {
    weft_life lives[COUNT] = {{.first = 0, .last = 0, .bytes = 8},
                              {.first = 3, .last = 3, .bytes = 7},
                              {.first = 2, .last = 3, .bytes = 6},
                              {.first = 0, .last = 2, .bytes = 5}};
    weft_graph *graph = NULL;
    assert_ok(weft_graph_create(&graph));
    for (int i = 0; i < COUNT; i++)
        lives[i].value = weft_graph_input(graph, text_of("x%d", i), WEFT_F32, (int64_t[]){1}, 1);
    graph->arena_bytes = before;
    assert_ok(weft_repack(graph, lives, COUNT, goal));
    int64_t after = graph->arena_bytes;
    for (const weft_life *a = lives; a < lives + COUNT && after < before; a++) {
        int64_t begin = weft_info(graph, a->value)->offset;
        assert_in_range(begin, 0, after - a->bytes);
        for (const weft_life *b = lives; b < a; b++) {
            int64_t other = weft_info(graph, b->value)->offset;
            assert_true(a->last < b->first || b->last < a->first || begin + a->bytes <= other ||
                        other + b->bytes <= begin);
        }
    }
    weft_graph_destroy(graph);
    return after;
}

static void it_tries_again_until_it_meets_the_goal(void **state) {
    (void)state;
    assert_int_equal(repacked_bytes(26, 18), 18);
    assert_int_equal(repacked_bytes(26, 13), 13);
}

static void the_smallest_plan_stands_when_the_goal_is_out_of_reach(void **state) {
    (void)state;
    assert_int_equal(repacked_bytes(26, 12), 13);
    assert_int_equal(repacked_bytes(13, 12), 13);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_tries_again_until_it_meets_the_goal),
        cmocka_unit_test(the_smallest_plan_stands_when_the_goal_is_out_of_reach),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
