/* The kernels' own conversions and functions, over their whole range and on every target. */
#include "tests/cpu/direct.h"

#include <math.h>

enum { PATTERNS = 1 << 16 };

static void apply(const char *target, weft_term_kind kind, weft_dtype from, const void *x,
                  weft_dtype to, void *y, int64_t count) {
    weft_expr formula = {0};
    int input = weft_expr_input(&formula, 0);
    if (kind != WEFT_TERM_INPUT)
        (void)weft_expr_unary(&formula, kind, input);
    cpu_map_config config = {.dtype = to, .rank = 1, .operand_count = 1, .operands = {{from, 1}}};
    cpu_map_args args = {.y = y, .elements = count, .dims = {count}, .operands = {{.data = x}}};
    weft_cpu_launch launch = {.kernel = WEFT_CPU_map,
                              WEFT_CPU_CONFIG(config),
                              .formula = &formula,
                              .args = &args,
                              .tasks = 3};
    run_kernel(target, &launch);
}

static void expect_same(const char *target, double input, double got, double wanted) {
    if (isnan(wanted) ? !isnan(got) : got != wanted || !signbit(got) != !signbit(wanted))
        fail_at(__FILE__, __LINE__, "%s: %a became %a, not %a", target, input, got, wanted);
}

static void widening_is_exact(const char *target) {
    static uint16_t bits[PATTERNS];
    static float wide[PATTERNS];
    for (int i = 0; i < PATTERNS; i++)
        bits[i] = (uint16_t)i;
    static const weft_dtype dtypes[] = {WEFT_F16, WEFT_BF16, WEFT_F8E4M3};
    for (size_t d = 0; d < WEFT_COUNT(dtypes); d++) {
        apply(target, WEFT_TERM_INPUT, dtypes[d], bits, WEFT_F32, wide, PATTERNS);
        for (int i = 0; i < PATTERNS; i++)
            expect_same(target, i, wide[i], weft_load(dtypes[d], bits, i));
    }
}

/* Every float whose low 12 bits are clear, which includes all ties, and its two neighbours. */
static void narrowing_rounds_to_nearest_even(const char *target) {
    enum { COUNT = 3 << 20 };
    static uint32_t bits[COUNT];
    static uint16_t narrow[COUNT];
    for (uint32_t i = 0; i < COUNT; i++)
        bits[i] = (i / 3 << 12) + i % 3 - 1;
    for (weft_dtype dtype = WEFT_F16; dtype <= WEFT_BF16; dtype++) {
        apply(target, WEFT_TERM_INPUT, WEFT_F32, bits, dtype, narrow, COUNT);
        for (int i = 0; i < COUNT; i++) {
            double x = weft_load(WEFT_F32, bits, i);
            expect_same(target, x, weft_load(dtype, narrow, i), weft_round_to(dtype, x));
        }
    }
}

static double exact_sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* The inputs are every bf16, so they reach from subnormals to infinities and NaN. */
static void check_function(const char *target, weft_term_kind kind, double (*exact)(double)) {
    static uint16_t bits[PATTERNS];
    static float y[PATTERNS];
    for (int i = 0; i < PATTERNS; i++)
        bits[i] = (uint16_t)i;
    apply(target, kind, WEFT_BF16, bits, WEFT_F32, y, PATTERNS);
    for (int i = 0; i < PATTERNS; i++) {
        double x = weft_load(WEFT_BF16, bits, i), wanted = exact(x);
        if (!(fabs(y[i] - wanted) <= 1e-6 * fabs(wanted) + 1e-37))
            expect_same(target, x, y[i], wanted);
    }
}

static void functions_are_accurate(const char *target) {
    check_function(target, WEFT_TERM_SIGMOID, exact_sigmoid);
    check_function(target, WEFT_TERM_ERF, erf);
}

typedef struct number_case {
    const char *name;
    void (*check)(const char *target);
} number_case;

static const number_case cases[] = {
    {"widening is exact", widening_is_exact},
    {"narrowing rounds to nearest even", narrowing_rounds_to_nearest_even},
    {"sigmoid and erf are accurate", functions_are_accurate},
};

static void holds_on_every_target(void **state) {
    const number_case *row = *state;
    for (const char *const *target = all_targets; *target; target++)
        if (weft_host_can_run(weft_find_machine(*target)))
            row->check(*target);
}

int main(void) {
    return RUN_TABLE(cases, holds_on_every_target);
}
