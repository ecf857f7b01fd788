/* A rank that is a thread, and late. */
#include "base/clock.h"
#include "runtime/context.h"
#include "tests/support/hitch.h"

#include <semaphore.h>

static const weft_collectives *hitched;
static sem_t given_up;

static void abort_and_tell(weft_group *group) {
    hitched->abort(group);
    sem_post(&given_up);
}

/* For however long the other rank takes to give up, unless it never does. */
static void dawdle(weft_context *context) {
    (void)context;
    struct timespec deadline = {.tv_sec = weft_now_ns() / 1000000000 + 60};
    sem_clockwait(&given_up, CLOCK_MONOTONIC, &deadline);
}

static void a_late_rank_is_named_and_the_plan_survives(void **state) {
    (void)state;
    if (!ranks_available(2))
        skip();
    sketch s;
    sketch_plan p;
    tensor_list first, again;
    sketch_parse(ATTENTION_OF(16), &s);
    /* No rank waits for another while they capture a graph. */
    weft_context_options options = {.ranks = 2, .cp_mode = "all-gather", .no_replay = true};
    assert_ok(sketch_compile(&s, options, &p));
    assert_ok(sketch_execute(&s, &p, &first));
    plant_hitch(p.context, 1, dawdle);
    hitched = p.context->collectives;
    weft_collectives telling = *hitched;
    telling.abort = abort_and_tell;
    p.context->collectives = &telling;
    require(sem_init(&given_up, 0, 0) == 0);
    p.context->options.timeout = 1.5;
    assert_error(sketch_execute(&s, &p, &again), WEFT_E_TIMEOUT,
                 "(all_gather): timed out after 1.5 s of waiting for rank 1");
    p.context->options.timeout = 600;
    assert_ok(sketch_execute(&s, &p, &again));
    assert_outputs_match(&s, &again, &first, false);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static void a_negative_timeout_is_refused(void **state) {
    (void)state;
    weft_context *context = NULL;
    weft_context_options options = {.size = sizeof options, .timeout = -1};
    assert_error(weft_context_create(&options, &context), WEFT_E_INVALID, "timeout");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_late_rank_is_named_and_the_plan_survives),
        cmocka_unit_test(a_negative_timeout_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
