#include "tests/support/op_case.h"

#include "passes/pass.h"
#include "tests/support/simulator.h"

#include <string.h>

static void assert_fuses(const sketch *s, const sketch_plan *fused) {
    static const char *const pass = "fuse-elementwise";
    weft_context_options options = {
        .device = "reference", .disabled_passes = &pass, .disabled_pass_count = 1};
    assert_true(sketch_usage(fused, 0).nodes < sketch_measure(s, options, 0).nodes);
}

/* Lengths that contradict each other make sequences overlap, so blocks may write the same rows.
 * The outputs of a run that fails are undefined. */
static void assert_refused(const op_case *row, sketch *s, weft_context_options options) {
    tensor_list outputs;
    const gpusim_api *simulator = row->sequences_overlap ? test_simulator() : NULL;
    require(!simulator || simulator->set("GLOBAL_RACES", "0"));
    weft_status status = sketch_run(s, options, &outputs);
    require(!simulator || simulator->set("GLOBAL_RACES", NULL));
    assert_error(status, row->code, row->message ? row->message : "");
}

static void check_on(const op_case *row, sketch *s, int ranks, const char *cp_mode,
                     const tensor_list *expected) {
    /* On one rank each tensor is its own allocation, so that an overrun does not hide in an arena.
     */
    static const char *const pass = "plan-memory";
    weft_context_options options = {.ranks = ranks,
                                    .cp_mode = cp_mode,
                                    .strict = true,
                                    .disabled_passes = &pass,
                                    .disabled_pass_count = ranks == 1};
    tensor_list first, second;
    if (row->code) {
        assert_refused(row, s, options);
        return;
    }
    sketch_plan p;
    assert_ok(sketch_compile(s, options, &p));
    assert_ok(sketch_execute(s, &p, &first));
    assert_outputs_match(s, &first, expected, row->large_logits);
    assert_ok(sketch_execute(s, &p, &second));
    assert_outputs_identical(&second, &first);
    if (row->fuses && ranks == 1)
        assert_fuses(s, &p);
    sketch_plan_release(&p);
}

static void check_sharded(const op_case *row, sketch *s, const tensor_list *expected) {
    if (!row->cp_mode || strcmp(row->cp_mode, "all") != 0) {
        check_on(row, s, row->ranks, row->cp_mode, expected);
        return;
    }
    for (weft_cp_mode mode = WEFT_CP_ALL_GATHER; mode <= WEFT_CP_A2A_RING; mode++) {
        print_message("in mode %s\n", weft_cp_mode_names[mode]);
        check_on(row, s, row->ranks, weft_cp_mode_names[mode], expected);
    }
}

void check_op_case(const op_case *row) {
    sketch s;
    tensor_list expected = {0};
    sketch_parse(row->graph, &s);
    if (!row->code)
        assert_ok(sketch_run_plainly(&s, &expected));
    check_on(row, &s, 1, NULL, &expected);
    if (row->ranks > 1 && ranks_available(row->ranks))
        check_sharded(row, &s, &expected);
    sketch_release(&s);
    if (!ranks_available(row->ranks))
        skip();
}

void behaves_as_specified(void **state) {
    check_op_case(*state);
}
