/* Expressions compiled by NVRTC and simulated, against the same expressions on the host. */
#include "suites/harness.h"
#include "support/formats.h"

#include <fenv.h>
#include <float.h>
#include <stdio.h>

#define QUOTED(...) #__VA_ARGS__
#define EXPANDED(...) QUOTED(__VA_ARGS__)

typedef unsigned long long u64;
__extension__ typedef __int128 s128;
__extension__ typedef _Float16 half;

#define INPUT_FIELDS  \
    double a, b, c;   \
    u64 u, v;         \
    long long s, t;   \
    float x, y, z;    \
    int i, j;         \
    unsigned m, n, k; \
    short p, q;       \
    unsigned short g, h;

typedef struct inputs {
    INPUT_FIELDS
} inputs;

static double rounded(int mode, char operation, double a, double b, bool single) {
    volatile double left = a;
    volatile double result;
    fesetround(mode);
    result = operation == '+' ? left + b : operation == '*' ? left * b : left / b;
    result = single ? (float)result : result;
    fesetround(FE_TONEAREST);
    return result;
}

static double clamped(double value, double least, double most) {
    return isnan(value) ? 0 : fmin(fmax(value, least), most);
}

static double widened(unsigned short bits) {
    half value;
    memcpy(&value, &bits, sizeof value);
    return (double)value;
}

static unsigned permuted(u64 bytes, unsigned selector) {
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (unsigned)(bytes >> 8 * (selector >> 4 * i & 7) & 0xFF) << 8 * i;
    return result;
}

#define SAME(X, name, type, tolerance, ...) X(name, type, tolerance, (__VA_ARGS__), (__VA_ARGS__))
/* The tolerances are the bounds that CUDA documents, and half a place for the host. */
#define SINGLE(X, function, places)                                              \
    X(function##_f32, double, ((places) + 0.5) * FLT_EPSILON, function##f(in.x), \
      (float)function((double)in.x))
#define DOUBLE(X, function, places)                                           \
    X(function##_f64, double, ((places) + 0.5) * DBL_EPSILON, function(in.a), \
      (double)function##l(in.a))

/* Name, result type, relative tolerance, the device's expression, the host's. */
#define CASES(X)                                                                                   \
    SAME(X, int_arithmetic, u64, 0, (in.m * in.n + in.k) ^ (in.m - in.n) ^ ~in.k)                  \
    SAME(X, long_arithmetic, u64, 0, (in.u * in.v + (u64)in.s) ^ (in.u - in.v) ^ -in.v)            \
    SAME(X, widening, u64, 0, (u64)((long long)in.i * in.j) + (u64)in.m * in.n)                    \
    SAME(X, shorts, u64, 0, (short)(in.p * in.q) + (short)(in.p >> 3) + (in.g >> 2) + in.p / 7)    \
    SAME(X, bytes, u64, 0, (signed char)in.i * 1000 + (unsigned char)in.j)                         \
    SAME(X, int_division, u64, 0, in.j > 0 || in.j < -1 ? (in.i / in.j) ^ (in.i % in.j) : 0)       \
    SAME(X, unsigned_division, u64, 0, in.n ? in.m / in.n + 3 * (in.k % in.n) : 0)                 \
    SAME(X, long_division, u64, 0, in.t > 0 || in.t < -1 ? (in.s / in.t) ^ (in.s % in.t) : 0)      \
    SAME(X, division_by_constants, u64, 0, in.i / 7 + in.m % 10 + in.s / 1000 + in.u % 12345)      \
    SAME(X, shifts, u64, 0, (in.m << in.k % 32) ^ (in.i >> in.k % 32) ^ (in.n >> in.k % 32))       \
    SAME(X, long_shifts, u64, 0, (in.u << in.k % 64) ^ (in.s >> in.k % 64) ^ (in.v >> in.k % 64))  \
    SAME(X, fields, u64, 0, (in.m >> 5 & 0x7F) | (in.u >> 37 & 0xFFF) << 9)                        \
    SAME(X, extremes, u64, 0, (in.i < in.j ? in.i : in.j) ^ (in.u > in.v ? in.u : in.v))           \
    SAME(X, int_order, u64, 0, (in.i <= in.j) + 2 * (in.m > in.n) + 4 * (in.s < in.t))             \
    SAME(X, float_order, u64, 0, (in.x < in.y) + 2 * !(in.x >= in.y) + 4 * (in.a != in.b))         \
    SAME(X, wide_product, u64, 0, (u64)(((s128)in.s * in.t + in.u) >> 61))                         \
    X(high_products, u64, 0, __umulhi(in.m, in.n) ^ __mul64hi(in.s, in.t),                         \
      ((u64)in.m * in.n >> 32) ^ (u64)((s128)in.s * in.t >> 64))                                   \
    X(bit_counts, u64, 0, __popcll(in.u) + 100 * __clz(in.m | 1) + 10000 * __ffs(in.i),            \
      __builtin_popcountll(in.u) + 100 * __builtin_clz(in.m | 1) + 10000 * __builtin_ffs(in.i))    \
    X(permutation, u64, 0, __byte_perm(in.m, in.n, in.k), permuted((u64)in.n << 32 | in.m, in.k))  \
    X(funnel, u64, 0, __funnelshift_r(in.m, in.n, in.k),                                           \
      (unsigned)(((u64)in.n << 32 | in.m) >> in.k % 32))                                           \
    SAME(X, float_arithmetic, double, 0, fmaf(in.x, in.y, in.z) - in.x / in.y)                     \
    SAME(X, double_arithmetic, double, 0, fma(in.a, in.b, in.c) - in.a / in.b)                     \
    SAME(X, roots, double, 0, sqrtf(in.x) + sqrt(in.a))                                            \
    SAME(X, signs, double, 0, copysignf(in.x, in.y) + fminf(in.x, in.y) + fmax(-in.a, fabs(in.b))) \
    SAME(X, whole_floats, double, 0, rintf(in.x) + floorf(in.y) + ceilf(in.z) + roundf(in.x))      \
    SAME(X, whole_doubles, double, 0, rint(in.a) + floor(in.b) + trunc(in.c))                      \
    SAME(X, remainders, double, 0, fmodf(in.x, in.y) + fmod(in.a, in.b))                           \
    SAME(X, floats_from_integers, double, 0, (double)(float)in.u + (float)in.s + (float)in.m)      \
    SAME(X, doubles_from_integers, double, 0, (double)in.u + (double)in.s + in.i + (float)in.p)    \
    X(int_from_float, double, 0, (int)in.x, clamped(trunc((double)in.x), INT32_MIN, INT32_MAX))    \
    X(unsigned_from_float, double, 0, __float2uint_ru(in.x),                                       \
      clamped(ceil((double)in.x), 0, UINT32_MAX))                                                  \
    SAME(X, long_from_double, u64, 0, fabs(in.a) < 1e18 ? llrint(in.a) : 0)                        \
    X(saturation, double, 0, __saturatef(in.x), clamped(in.x, 0, 1))                               \
    X(product_to_zero, double, 0, __fmul_rz(in.x, in.y),                                           \
      rounded(FE_TOWARDZERO, '*', in.x, in.y, true))                                               \
    X(sum_down, double, 0, __fadd_rd(in.x, in.y), rounded(FE_DOWNWARD, '+', in.x, in.y, true))     \
    X(quotient_up, double, 0, __ddiv_ru(in.a, in.b), rounded(FE_UPWARD, '/', in.a, in.b, false))   \
    X(narrowing_up, double, 0, __double2float_ru(in.a), rounded(FE_UPWARD, '*', in.a, 1, true))    \
    X(half_from_float, double, 0, widen(narrow(in.x * 1e-4f)), (half)(in.x * 1e-4f))               \
    X(half_from_double, double, 0, widen(narrow(in.a)), (half)in.a)                                \
    X(half_sum, double, 0, widen(half_add(in.g, in.h)), (half)(widened(in.g) + widened(in.h)))     \
    X(half_square, double, 0, widen(half_fma(in.g, in.g, in.h)),                                   \
      (half)((long double)widened(in.g) * widened(in.g) + widened(in.h)))                          \
    SINGLE(X, exp, 2)                                                                              \
    SINGLE(X, exp2, 2)                                                                             \
    SINGLE(X, expm1, 1)                                                                            \
    SINGLE(X, log, 1)                                                                              \
    SINGLE(X, log1p, 1)                                                                            \
    SINGLE(X, tanh, 2)                                                                             \
    SINGLE(X, erf, 2)                                                                              \
    SINGLE(X, sin, 2)                                                                              \
    SINGLE(X, cos, 2)                                                                              \
    SINGLE(X, cbrt, 1)                                                                             \
    DOUBLE(X, sin, 2)                                                                              \
    DOUBLE(X, cos, 2)                                                                              \
    DOUBLE(X, exp, 1)                                                                              \
    DOUBLE(X, exp2, 1)                                                                             \
    DOUBLE(X, log, 1)                                                                              \
    DOUBLE(X, tanh, 1)                                                                             \
    DOUBLE(X, erf, 2)                                                                              \
    X(pow_f32, double, 4.5 * FLT_EPSILON, powf(in.x, in.y), (float)powl(in.x, in.y))               \
    X(pow_f64, double, 2.5 * DBL_EPSILON, pow(in.a, in.b), (double)powl(in.a, in.b))               \
    X(rsqrt_f64, double, 1.5 * DBL_EPSILON, rsqrt(in.a), (double)(1 / sqrtl(in.a)))

#define KERNEL(name, type, tolerance, device, host)                                 \
    "extern \"C\" __global__ void " #name "(" #type " *out, const inputs *all) {\n" \
    "    int at = blockIdx.x * blockDim.x + threadIdx.x;\n"                         \
    "    const inputs &in = all[at];\n"                                             \
    "    out[at] = " #device ";\n"                                                  \
    "}\n"

static const char source[] = "#include \"halves.cuh\"\n"
                             "typedef unsigned long long u64;\n"
                             "typedef __int128 s128;\n"
                             "struct inputs {" EXPANDED(INPUT_FIELDS) "};\n" CASES(KERNEL);

#define HOST_FUNCTION(name, type, tolerance, device, host) \
    static void host_##name(inputs in, void *out) {        \
        type result = (type)(host);                        \
        memcpy(out, &result, sizeof result);               \
    }
CASES(HOST_FUNCTION)

typedef struct arithmetic_case {
    const char *name;
    const char *type;
    double tolerance;
    void (*host)(inputs in, void *out);
} arithmetic_case;

#define ROW(name, type, tolerance, device, host) {#name, #type, tolerance, host_##name},
static const arithmetic_case cases[] = {CASES(ROW)};

enum { THREADS = 100, BLOCKS = 40, SAMPLES = THREADS * BLOCKS };

static double draw_real(uint64_t *state) {
    static const double edges[] = {0,     -0.0, 1,      -1,    0.5,    2.5,      -3.5,      65520,
                                   1e-40, 1e22, 0x1p31, 1e300, 1e-310, INFINITY, -INFINITY, NAN};
    uint64_t bits = sim_random(state);
    if (bits % 8 == 0)
        return edges[bits / 8 % SIM_COUNT(edges)];
    return ldexp((double)(int64_t)sim_random(state), (int)(bits / 8 % (bits % 2 ? 8 : 40)) - 68);
}

static u64 draw_bits(uint64_t *state) {
    static const u64 edges[] = {0, 1, 31, 32, 0x7FFFFFFF, 0x80000000, 1ull << 63, ~0ull};
    uint64_t choice = sim_random(state);
    if (choice % 8 == 0)
        return edges[choice / 8 % SIM_COUNT(edges)];
    return (u64)((int64_t)sim_random(state) >> choice / 8 % 64);
}

static inputs draw_inputs(uint64_t *state) {
    inputs in = {0};
    in.a = draw_real(state);
    in.b = draw_real(state);
    in.c = draw_real(state);
    in.x = (float)draw_real(state);
    in.y = (float)draw_real(state);
    in.z = (float)draw_real(state);
    in.u = draw_bits(state);
    in.v = draw_bits(state);
    in.s = (long long)draw_bits(state);
    in.t = (long long)draw_bits(state);
    in.i = (int)draw_bits(state);
    in.j = (int)draw_bits(state);
    in.m = (unsigned)draw_bits(state);
    in.n = (unsigned)draw_bits(state);
    in.k = (unsigned)draw_bits(state);
    in.p = (short)draw_bits(state);
    in.q = (short)draw_bits(state);
    in.g = (unsigned short)sim_random(state);
    in.h = (unsigned short)sim_random(state);
    return in;
}

static bool is_close(const arithmetic_case *row, uint64_t got_bits, uint64_t wanted_bits) {
    if (strcmp(row->type, "double") != 0)
        return got_bits == wanted_bits;
    double got = sim_bits_double(got_bits);
    double wanted = sim_bits_double(wanted_bits);
    double smallest_normal = row->tolerance >= FLT_EPSILON ? FLT_MIN : DBL_MIN;
    return got == wanted || (isnan(got) && isnan(wanted)) ||
           (isfinite(wanted) &&
            fabs(got - wanted) <= row->tolerance * fmax(fabs(wanted), smallest_normal));
}

static void matches_the_host(void **state) {
    static CUmodule module;
    static inputs samples[SAMPLES];
    static uint64_t got[SAMPLES];
    const arithmetic_case *row = *state;
    if (!module)
        module = load_and_free(compile_source(source, "--device-int128"));
    uint64_t random = 7;
    for (int i = 0; i < SAMPLES; i++)
        samples[i] = draw_inputs(&random);

    CUdeviceptr out = allocate(sizeof got);
    CUdeviceptr in = upload(samples, sizeof samples);
    assert_cuda(run_kernel(function_of(module, row->name), BLOCKS, THREADS, out, in));
    assert_cuda(cuMemcpyDtoH(got, out, sizeof got));
    for (int i = 0; i < SAMPLES; i++) {
        uint64_t wanted;
        row->host(samples[i], &wanted);
        if (!is_close(row, got[i], wanted))
            fail_msg("sample %d gives 0x%llx (%g), not 0x%llx (%g)", i, (u64)got[i],
                     sim_bits_double(got[i]), (u64)wanted, sim_bits_double(wanted));
    }
}

int main(void) {
    return RUN_ROWS(cases, matches_the_host);
}
