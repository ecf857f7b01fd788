#include "tests/cuda/hopper.h"

const gpusim_api *simulate_hopper(void) {
    const gpusim_api *simulator = gpusim_open();
    if (simulator) {
        simulator->recover();
        assert_true(simulator->set("ARCH", "90") && simulator->set("PROCESSORS", "2"));
    }
    return simulator;
}

static void assert_ran_on_hopper(const hopper_row *row, const gpusim_api *simulator) {
    gpusim_counters counted = simulator->counters(GPUSIM_ALL_DEVICES);
    assert_true(simulator->launches_of(row->kernel) >= (uint64_t)row->launches);
    assert_true(counted.wgmma_instructions > 0);
    assert_int_equal(counted.fp8_instructions, row->is_fp8 ? counted.wgmma_instructions : 0);
}

void runs_on_hopper(void **state) {
    static const char *const seeds[] = {"1", "2", "3"};
    static const char *const pass = "plan-memory"; /* So that an overrun cannot hide in an arena. */
    const hopper_row *row = *state;
    if (!ranks_available(row->ranks))
        skip();
    const gpusim_api *simulator = simulate_hopper();
    weft_context_options options = {.ranks = row->ranks,
                                    .cp_mode = "ring",
                                    .strict = true,
                                    .disabled_passes = &pass,
                                    .disabled_pass_count = 1};
    sketch job;
    sketch_plan plan;
    tensor_list first, later;
    sketch_parse(row->graph, &job);
    assert_ok(sketch_compile(&job, options, &plan));
    for (size_t order = 0; order < WEFT_COUNT(seeds); order++) {
        if (simulator) {
            assert_true(simulator->set("SEED", seeds[order]));
            simulator->reset_counters();
        }
        assert_ok(sketch_execute(&job, &plan, order ? &later : &first));
        if (simulator)
            assert_ran_on_hopper(row, simulator);
        for (size_t i = 0; order > 0 && i < first.count; i++)
            assert_memory_equal(first.items[i].tensor.data, later.items[i].tensor.data,
                                weft_tensor_bytes(&first.items[i].tensor));
    }
    job_check(&job, &first);
    sketch_plan_release(&plan);
    sketch_release(&job);
}
