#include "tests/cpu/threads.h"

#include "base/array.h"
#include "tests/support/sketch.h"

void assert_agrees_on_threads(const char *graph) {
    static const int thread_counts[] = {1, 2, 3, 6};
    sketch s;
    tensor_list expected, first, second;
    sketch_parse(graph, &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    for (size_t i = 0; i < WEFT_COUNT(thread_counts); i++) {
        weft_context_options options = {.threads = thread_counts[i], .strict = true};
        sketch_plan p;
        assert_ok(sketch_compile(&s, options, &p));
        assert_ok(sketch_execute(&s, &p, &first));
        assert_ok(sketch_execute(&s, &p, &second));
        sketch_plan_release(&p);
        assert_outputs_match(&s, &first, &expected, false);
        for (size_t k = 0; k < first.count; k++)
            assert_memory_equal(first.items[k].tensor.data, second.items[k].tensor.data,
                                weft_tensor_bytes(&first.items[k].tensor));
    }
    sketch_release(&s);
}
