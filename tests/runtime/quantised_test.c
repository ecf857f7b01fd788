/* Quantised parameters, from a checkpoint's tensors to a kernel's memory. */
#include "base/random.h"
#include "runtime/host.h"
#include "runtime/weights.h"
#include "tests/support/op_case.h"

#include <math.h>
#include <string.h>

static const DLDataType u8 = {kDLUInt, 8, 1};

static DLTensor matrix(void *data, DLDataType dtype, int64_t *shape) {
    return (DLTensor){data, {kDLCPU, 0}, 2, dtype, shape, NULL, 0};
}

#define MATRIX(data, dtype, rows, columns) matrix(data, dtype, (int64_t[]){rows, columns})
#define FP8(data, rows, columns) MATRIX(data, weft_dtype_to_dlpack(WEFT_F8E4M3), rows, columns)
#define F32(data, rows, columns) MATRIX(data, weft_dtype_to_dlpack(WEFT_F32), rows, columns)

typedef struct loaded {
    sketch sketch;
    sketch_plan plan;
    const void *memory;
} loaded;

/* Loads `parts` as the sketch's parameter "w", in the form `dtype`. */
static weft_status load(const char *text, const weft_scaled_matrix *parts, size_t count,
                        weft_dtype dtype, loaded *out) {
    *out = (loaded){0};
    sketch_parse(text, &out->sketch);
    weft_context_options options = {.size = sizeof options, .device = "reference"};
    assert_ok(weft_context_create(&options, &out->plan.context));
    assert_ok(weft_weights_create(out->plan.context, &out->plan.weights));
    WEFT_RETURN_IF(weft_weights_add_scaled(out->plan.weights, "w", parts, count, 0));
    const weft_graph *graph = out->sketch.graph;
    weft_address address = 0;
    weft_weight_request request = {weft_info(graph, graph->sources.items[0]), dtype, 0, &address};
    WEFT_RETURN_IF(weft_weights_load(out->plan.weights, &request, 1));
    out->memory = weft_host_pointer(address);
    return WEFT_OK;
}

static void unload(loaded *l) {
    sketch_plan_release(&l->plan);
    sketch_release(&l->sketch);
}

static void mxfp4_is_widened_and_stacked(void **state) {
    (void)state;
    static const float sizes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    uint8_t codes[32], exponents[] = {127, 125};
    for (int i = 0; i < 32; i++)
        codes[i] = (uint8_t)((2 * i + 1) % 16 << 4 | 2 * i % 16);
    weft_scaled_matrix parts[] = {
        {MATRIX(codes + 16, u8, 1, 16), MATRIX(exponents + 1, u8, 1, 1), 0, 0},
        {MATRIX(codes, u8, 1, 16), MATRIX(exponents, u8, 1, 1), 0, 0}};
    loaded l;
    assert_ok(load("w: param f32[2,1,32] as mxfp4", parts, 2, WEFT_F32, &l));
    for (int i = 0; i < 64; i++)
        require(((const float *)l.memory)[i] == (i & 8 ? -1 : 1) * sizes[i % 8] / (i < 32 ? 4 : 1));
    unload(&l);
    assert_ok(load("w: param f32[2,1,32] as mxfp4", parts, 2, WEFT_MXFP4, &l));
    assert_memory_equal(l.memory, codes, sizeof codes);
    assert_memory_equal((const char *)l.memory + 256, ((uint8_t[]){125, 127}), 2);
    unload(&l);
}

/* Blocks of 2 by 48 on 3 by 50: both last blocks are short, and kernels get a scale for each 16. */
static void short_fp8_blocks_are_joined(void **state) {
    (void)state;
    uint8_t codes[3][50];
    memset(codes, 0x40, sizeof codes); /* 2 */
    float first[] = {1, 2, 3, 4}, second[] = {5, 6};
    weft_scaled_matrix parts[] = {{FP8(codes, 3, 50), F32(first, 2, 2), 2, 48},
                                  {FP8(codes, 1, 50), F32(second, 1, 2), 2, 48}};
    static const float scales[4][4] = {{1, 1, 1, 2}, {1, 1, 1, 2}, {3, 3, 3, 4}, {5, 5, 5, 6}};
    loaded l;
    assert_ok(load("w: param f32[4,50] as fp8b16", parts, 2, WEFT_F32, &l));
    for (int i = 0; i < 200; i++)
        require(((const float *)l.memory)[i] == 2 * scales[i / 50][i % 50 / 16]);
    unload(&l);
    assert_ok(load("w: param f32[4,50] as fp8b16", parts, 2, WEFT_FP8_B16, &l));
    for (int i = 0; i < 256; i++)
        assert_int_equal(((const uint8_t *)l.memory)[i], i % 64 < 50 ? 0x40 : 0);
    assert_memory_equal((const char *)l.memory + 256, scales, sizeof scales);
    unload(&l);
}

static void plain_and_quantised_parts_mix_in_f32(void **state) {
    (void)state;
    weft_scaled_matrix parts[] = {
        {FP8(((uint8_t[]){0x38, 0xC0}), 1, 2), F32((float[]){3}, 1, 1), 7, 7},
        {.codes = F32(((float[]){4, 5}), 1, 2)}};
    loaded l;
    assert_ok(load("w: param f32[2,2]", parts, 2, WEFT_F32, &l));
    assert_memory_equal(l.memory, ((float[]){3, -6, 4, 5}), 4 * sizeof(float));
    unload(&l);
}

/* Several pieces each, which must agree however the threads share them. */
static void a_matrix_in_the_layout_of_kernels_is_used_in_place(void **state) {
    (void)state;
    for (weft_dtype encoding = WEFT_MXFP4; encoding <= WEFT_FP8_B16; encoding++) {
        weft_quantised_layout layout = weft_quantised_layout_of(encoding, 1280, 2048);
        const char *text = text_of("w: param f32[1280,2048] as %s", weft_dtype_name(encoding));
        char *memory = aligned_alloc(WEFT_TENSOR_ALIGNMENT, (size_t)layout.bytes + 256);
        require(memory);
        for (int shift = 0; shift < 2; shift++) {
            weft_random_matrix random;
            weft_random_matrix_place(&random, layout, memory + shift);
            weft_random_matrix_draw(&random, 0, layout.rows, 1, 7);
            loaded l;
            assert_ok(load(text, &random.matrix, 1, encoding, &l));
            require((l.memory == memory) == (shift == 0));
            require(memcmp(l.memory, memory + shift, (size_t)layout.bytes) == 0);
            unload(&l);
        }
        free(memory);
    }
}

static void bad_parts_are_named(void **state) {
    (void)state;
    uint8_t zeros[128] = {0}, nans[32] = {[31] = 0xFF}, too_large = 253;
    float ones[] = {1, 1}, infinite = INFINITY, huge = 1e36F;
    const struct {
        const char *storage;
        weft_scaled_matrix part;
        weft_code code;
        const char *message;
    } rows[] = {
        {"fp8b32", {FP8(nans, 1, 32), F32(ones, 1, 1), 1, 32}, WEFT_E_INVALID, "codes is NaN"},
        {"fp8b32", {FP8(zeros, 1, 32), F32(&infinite, 1, 1), 1, 32}, WEFT_E_INVALID, "not finite"},
        {"fp8b32", {FP8(zeros, 1, 32), F32(&huge, 1, 1), 1, 32}, WEFT_E_INVALID, "range of f32"},
        {"mxfp4",
         {MATRIX(zeros, u8, 1, 16), MATRIX(&too_large, u8, 1, 1), 0, 0},
         WEFT_E_INVALID,
         "253, which takes"},
        {"fp8b32",
         {FP8(zeros, 1, 32), F32(ones, 1, 2), 1, 16},
         WEFT_E_SHAPE,
         "given in FP8 blocks of 16, but its storage is fp8b32"},
        {"fp8b32",
         {FP8(zeros, 1, 32), F32(ones, 1, 2), 1, 32},
         WEFT_E_SHAPE,
         "1 by 1 blocks, but 1 by 2 scales"},
        {"fp8b32", {FP8(zeros, 1, 32), F32(ones, 1, 1), 0, 32}, WEFT_E_INVALID, "a block's sides"},
        {"fp8b32",
         {FP8(zeros, 1, 32), F32(NULL, 1, 1), 1, 32},
         WEFT_E_INVALID,
         "scales: it has no data"},
        {"mxfp4", {FP8(zeros, 1, 32), F32(ones, 1, 1), 1, 32}, WEFT_E_SHAPE, "storage is mxfp4"},
        {"mxfp4",
         {MATRIX(zeros, u8, 1, 16), MATRIX(nans + 31, u8, 1, 1), 0, 0},
         WEFT_E_INVALID,
         "255"},
        {"mxfp4",
         {MATRIX(zeros, u8, 1, 16), F32(ones, 1, 1), 0, 0},
         WEFT_E_INVALID,
         "need u8 scales"},
        {"mxfp4",
         {MATRIX(zeros, u8, 1, 8), MATRIX(zeros, u8, 1, 1), 0, 0},
         WEFT_E_SHAPE,
         "whole blocks"},
        {"mxfp4", {.codes = F32(zeros, 1, 32)}, WEFT_E_SHAPE, "given in f32"},
    };
    for (size_t i = 0; i < WEFT_COUNT(rows); i++) {
        loaded l;
        assert_error(load(text_of("w: param f32[1,32] as %s", rows[i].storage), &rows[i].part, 1,
                          weft_dtype_from_name(rows[i].storage), &l),
                     rows[i].code, rows[i].message);
        unload(&l);
    }
}

static void bad_declarations_are_named(void **state) {
    (void)state;
    static const op_case rows[] = {
        {.graph = "w!: param f32[2,32] as mxfp4 grad",
         .code = WEFT_E_INVALID,
         .message = "no gradient"},
        {.graph = "w!: param f32[2,48] as mxfp4",
         .code = WEFT_E_SHAPE,
         .message = "multiple of 32"},
        {.graph = "w!: param f32[32] as fp8b32", .code = WEFT_E_SHAPE, .message = "two axes"},
        {.graph = "w!: param i32[2,32] as fp8b32",
         .code = WEFT_E_INVALID,
         .message = "cannot be stored"},
        {.graph = "w!: mxfp4[2,32]", .code = WEFT_E_INVALID, .message = "unknown dtype"},
    };
    for (size_t i = 0; i < WEFT_COUNT(rows); i++) {
        sketch s;
        sketch_parse(rows[i].graph, &s);
        assert_error(weft_graph_check(s.graph), rows[i].code, rows[i].message);
        sketch_release(&s);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(mxfp4_is_widened_and_stacked),
        cmocka_unit_test(short_fp8_blocks_are_joined),
        cmocka_unit_test(plain_and_quantised_parts_mix_in_f32),
        cmocka_unit_test(a_matrix_in_the_layout_of_kernels_is_used_in_place),
        cmocka_unit_test(bad_parts_are_named),
        cmocka_unit_test(bad_declarations_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
