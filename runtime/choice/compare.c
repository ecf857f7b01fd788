#include "runtime/choice/compare.h"

#include "graph/ops/indexer.h"
#include "runtime/standard.h"

#include <math.h>

/* Tensor cores take weights such as attention's in the operands' dtype, and plain kernels in f32.
 */
static double limit_of(const weft_call *call) {
    int recipe = weft_op_attr(call->node->op, "fp8");
    if (recipe >= 0 && call->node->attrs[recipe].integer)
        return 5e-2;
    return call->in[0].dtype == WEFT_F16 ? 3e-3 : 2e-2;
}

static weft_status compare_tensors(const weft_call *call, int port, void *expected, void *got) {
    const weft_type *type = &call->out[port];
    DLTensor was = weft_host_tensor(type, expected), now = weft_host_tensor(type, got);
    weft_verdict found = weft_measure_error(&was, &now);
    double limit = weft_is_float(type->dtype) ? limit_of(call) : 0;
    WEFT_EXPECT(found.error <= limit, WEFT_E_DEVICE,
                "output \"%s\", %s, has an error of %.2g against a limit of %g: element %lld is "
                "%g, but the plain kernel gives %g",
                call->node->op->outputs[port].name, weft_name_type(type).text, found.error, limit,
                (long long)found.index, found.got, found.expected);
    return WEFT_OK;
}

/* One query's keys, which rise until -1, and their scores. */
typedef struct choice {
    const int32_t *keys;
    const float *scores;
} choice;

static choice choice_at(void *const *outputs, int64_t first) {
    return (choice){(const int32_t *)outputs[WEFT_INDEXER_INDICES] + first,
                    (const float *)outputs[WEFT_INDEXER_SCORES] + first};
}

/* A key that both have must have its score. One that only one has must tie with the last winner. */
static bool choose_alike(choice was, choice now, int64_t slots, double limit) {
    int64_t used = 0;
    double lowest = INFINITY, peak = 1;
    for (; used < slots && was.keys[used] >= 0; used++) {
        lowest = fmin(lowest, was.scores[used]);
        peak = fmax(peak, fabsf(was.scores[used]));
    }
    for (int64_t t = 0; t < slots; t++)
        if (t < used ? now.keys[t] <= (t ? now.keys[t - 1] : -1)
                     : now.keys[t] != -1 || now.scores[t] != -INFINITY)
            return false;
    for (int64_t a = 0, b = 0; a < used || b < used;) {
        bool in_was = a < used && (b == used || was.keys[a] <= now.keys[b]);
        bool in_now = b < used && (a == used || now.keys[b] <= was.keys[a]);
        double gap = (in_was ? was.scores[a++] : lowest) - (in_now ? now.scores[b++] : lowest);
        if (!(fabs(gap) <= limit * peak))
            return false;
    }
    return true;
}

static weft_status compare_choices(const weft_call *call, void *const *expected, void *const *got) {
    const weft_type *type = &call->out[WEFT_INDEXER_INDICES];
    for (int64_t row = 0, slots = weft_width(type); row < weft_rows(type); row++)
        WEFT_EXPECT(choose_alike(choice_at(expected, row * slots), choice_at(got, row * slots),
                                 slots, limit_of(call)),
                    WEFT_E_DEVICE,
                    "row %lld of output \"indices\", %s, has other keys or scores than the plain "
                    "kernel gives, beyond near ties",
                    (long long)row, weft_name_type(type).text);
    return WEFT_OK;
}

weft_status weft_compare_outputs(const weft_call *call, void *const *expected, void *const *got) {
    if (call->node->op == &weft_op_indexer)
        return compare_choices(call, expected, got);
    for (int port = 0; port < WEFT_MAX_OUTPUTS; port++)
        if (call->node->out[port])
            WEFT_RETURN_IF(compare_tensors(call, port, expected[port], got[port]));
    return WEFT_OK;
}
