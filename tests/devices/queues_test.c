/* Two queues give the bits that one does, and a failure leaves neither in disorder. */
#include "runtime/plan.h"
#include "tests/devices/layer.h"
#include "tests/support/simulator.h"
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <string.h>

static const char *const schedule = "schedule";

/* The simulator runs a stream only as far as something waits for it, or in a seeded order, so a
 * missing wait reads poison or an overwritten input. */
static void order_streams(int seed) {
    const gpusim_api *simulator = test_simulator();
    if (!simulator)
        return;
    assert_true(simulator->set("STREAMS", seed ? "shuffled" : "lazy"));
    assert_true(simulator->set("SEED", text_of("%d", seed + 1)));
}

static void assert_scratch_is_apart(const weft_program *program) {
    for (size_t i = 0; i < program->transfer_count; i++)
        if (program->transfers[i]->staged)
            assert_true(program->scratch[1] && program->scratch[1] != program->scratch[0]);
}

static void every_mode_gives_the_bits_of_one_queue(void **state) {
    (void)state;
    if (!ranks_available(4))
        skip();
    sketch s;
    sketch_parse(layer_sketch, &s);
    for (weft_cp_mode mode = WEFT_CP_ALL_GATHER; mode <= WEFT_CP_A2A_RING; mode++) {
        weft_context_options options = {
            .ranks = 4, .cp_mode = weft_cp_mode_names[mode], .strict = true};
        sketch_plan two, one;
        tensor_list got, expected;
        assert_ok(sketch_compile(&s, options, &two));
        options.disabled_passes = &schedule;
        options.disabled_pass_count = 1;
        assert_ok(sketch_compile(&s, options, &one));
        assert_true(two.plan->overlaps && !one.plan->overlaps);
        assert_scratch_is_apart(&two.plan->programs[0]);
        assert_ok(sketch_execute(&s, &one, &expected));
        for (int seed = 1; seed >= 0; seed--) {
            order_streams(seed * (int)mode);
            assert_ok(sketch_execute(&s, &two, &got));
            assert_outputs_identical(&got, &expected);
        }
        sketch_plan_release(&two);
        sketch_plan_release(&one);
    }
    sketch_release(&s);
}

/* MPI may allow calls from one thread only. */
static void transfers_can_do_without_a_thread(void **state) {
    (void)state;
    sketch s;
    sketch_plan p;
    tensor_list got, expected;
    weft_context_options options = {.ranks = 3, .cp_mode = "ring"};
    sketch_parse(layer_sketch, &s);
    assert_ok(sketch_run(&s, options, &expected));
    assert_ok(sketch_compile(&s, options, &p));
    p.context->funneled = true;
    assert_ok(sketch_execute(&s, &p, &got));
    assert_outputs_identical(&got, &expected);
    sketch_plan_release(&p);
    sketch_release(&s);
}

static int count_transfer_events(weft_context *context) {
    const char *path = scratch_path("queues.json");
    assert_ok(weft_context_save_trace(context, path));
    int count = 0;
    const char *lane = text_of("\"ph\":\"X\",\"pid\":1,\"tid\":%d,", WEFT_LANE_TRANSFERS);
    for (const char *at = read_whole(path); (at = strstr(at, lane)); at++)
        count++;
    return count;
}

static void the_trace_has_a_row_for_transfers(void **state) {
    (void)state;
    if (!ranks_available(3))
        skip();
    sketch s;
    sketch_plan p;
    tensor_list got;
    sketch_parse(layer_sketch, &s);
    assert_ok(sketch_compile(
        &s, (weft_context_options){.ranks = 3, .cp_mode = "ring", .trace = true}, &p));
    assert_ok(sketch_execute(&s, &p, &got));
    weft_plan_usage usage = sketch_usage(&p, 1);
    assert_int_equal(trace_total(p.context, "comm", 1, "bytes"), usage.sent_bytes);
    assert_true(trace_total(p.context, "comm", 1, "exposed_ns") > 0);
    assert_in_range(p.plan->programs[1].transfer_count, 12, usage.nodes);
    assert_int_equal(count_transfer_events(p.context), p.plan->programs[1].transfer_count);
    assert_contains(read_whole(scratch_path("queues.json")), "\"note\":\"ring\"");
    sketch_plan_release(&p);
    sketch_release(&s);
}

static const weft_collectives *sound_transport;
static atomic_int exchanges_left;

static weft_status failing_exchange(const weft_meeting *meeting, const weft_transfer *transfer,
                                    const weft_address *slots) {
    WEFT_EXPECT(meeting->rank != 1 || exchanges_left-- != 0, WEFT_E_DEVICE, "the link is down");
    return sound_transport->exchange(meeting, transfer, slots);
}

static void a_failed_transfer_is_the_error_of_the_run(void **state) {
    (void)state;
    if (!ranks_available(3))
        skip();
    sketch s;
    sketch_plan p;
    tensor_list got, expected;
    sketch_parse(layer_sketch, &s);
    /* What fails only in a capture is tried again directly. */
    weft_context_options options = {.ranks = 3, .cp_mode = "ring", .no_replay = true};
    assert_ok(sketch_compile(&s, options, &p));
    assert_ok(sketch_execute(&s, &p, &expected));
    sound_transport = p.context->collectives;
    weft_collectives faulty = *sound_transport;
    faulty.exchange = failing_exchange;
    p.context->collectives = &faulty;
    for (int sound = 0; sound < 16; sound += 3) {
        exchanges_left = sound;
        assert_error(sketch_execute(&s, &p, &got), WEFT_E_DEVICE, "the link is down");
    }
    p.context->collectives = sound_transport;
    assert_ok(sketch_execute(&s, &p, &got));
    assert_outputs_identical(&got, &expected);
    sketch_plan_release(&p);
    sketch_release(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_mode_gives_the_bits_of_one_queue),
        cmocka_unit_test(the_trace_has_a_row_for_transfers),
        cmocka_unit_test(a_failed_transfer_is_the_error_of_the_run),
    };
    const struct CMUnitTest on_host[] = {cmocka_unit_test(transfers_can_do_without_a_thread)};
    return cmocka_run_group_tests(tests, NULL, NULL) +
           (strcmp(test_device(), "cuda") != 0 ? cmocka_run_group_tests(on_host, NULL, NULL) : 0);
}
