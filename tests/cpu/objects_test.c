/* What the compiler emits, and how the back end loads it. */
#include "kernels_src/cpu/adamw_args.h"
#include "kernels_src/cpu/glu_backward_args.h"
#include "kernels_src/cpu/indexer_args.h"
#include "kernels_src/cpu/moe_args.h"
#include "kernels_src/cpu/quantise_args.h"
#include "kernels_src/cpu/sparse_args.h"
#include "runtime/backend.h"
#include "tests/cpu/cross/cross.h"
#include "tests/cpu/direct.h"

#include <llvm-c/Core.h>
#include <llvm-c/Object.h>
#include <string.h>

typedef struct object_case {
    const char *name;
    weft_cpu_launch launch;
} object_case;

#define KERNEL(id, type, ...) \
    {.kernel = WEFT_CPU_##id, .config = &(const type){__VA_ARGS__}, .config_size = sizeof(type)}

#define EVERY_HOOK                                                                     \
    .has_key_mask = true, .latent = true, .packed_queries = true, .packed_keys = true, \
    .bias_dtype = CPU_F16, .has_softcap = true, .has_slopes = true, .has_sink = true,  \
    .has_dropout = true

/* 16-bit types and ragged widths, where LLVM is most tempted to call a library. */
static const object_case cases[] = {
    {"map", KERNEL(map, cpu_map_config, CPU_BF16, 3, 2, {{CPU_F8E4M3, 2}, {CPU_F16, 0}})},
    {"indexer", KERNEL(indexer, cpu_indexer_config, 7, 19, CPU_F16)},
    {"indexer_backward", KERNEL(indexer_backward, cpu_indexer_config, 7, 19, CPU_F16)},
    {"copy", {.kernel = WEFT_CPU_copy}},
    {"gemm", KERNEL(gemm, cpu_linear_config, 1001, CPU_F16, CPU_BF16, CPU_F16, true, .halves = 2)},
    {"gemv",
     KERNEL(gemv, cpu_linear_config, 77, CPU_BF16, CPU_F16, CPU_BF16, true, 2, .rows_at_once = 2)},
    {"gemm over tokens", KERNEL(gemm, cpu_linear_config, 0, CPU_F16, CPU_BF16, CPU_F32, .halves = 1,
                                .w_transposed = true, .x_transposed = true)},
    {"sum down columns", KERNEL(sum, cpu_sum_config, false, 2, {{CPU_BF16, 1}, {CPU_F16, 0}})},
    {"sum along rows", KERNEL(sum, cpu_sum_config, true, 2, {{CPU_BF16, 1}, {CPU_F16, 0}})},
    {"embedding_backward",
     KERNEL(embedding_backward, cpu_embedding_config, 1000, CPU_I64, .dtype = CPU_F16)},
    {"norm_backward", KERNEL(norm_backward, cpu_norm_config, 77, CPU_F16, true)},
    {"loss_backward", KERNEL(loss_backward, cpu_loss_config, 50257, CPU_F16, CPU_I32)},
    {"embedding", KERNEL(embedding, cpu_embedding_config, 1000, CPU_I64, CPU_F32, CPU_F32)},
    {"norm", KERNEL(norm, cpu_norm_config, 77, CPU_F16, true, true)},
    {"rope", KERNEL(rope, cpu_rope_config, 200, 4, 21, CPU_BF16, CPU_I64, true, true)},
    {"loss", KERNEL(loss, cpu_loss_config, 50257, CPU_F16, CPU_I32)},
    {"loss_total", {.kernel = WEFT_CPU_loss_total}},
    {"wide attention",
     KERNEL(attention, cpu_attention_config, 40, 24, CPU_BF16, CPU_BF16, .has_key_mask = true)},
    {"narrow attention", KERNEL(attention, cpu_attention_config, 128, 128, CPU_F16, CPU_F32,
                                .paged = true, .narrow_rows = 4)},
    {"wide attention with every hook",
     KERNEL(attention, cpu_attention_config, 40, 24, CPU_F16, CPU_F16, EVERY_HOOK)},
    {"narrow attention with every hook", KERNEL(attention, cpu_attention_config, 40, 24, CPU_F16,
                                                CPU_F16, .narrow_rows = 3, EVERY_HOOK)},
    {"attention_backward with every hook",
     KERNEL(attention_backward, cpu_attention_config, 40, 24, CPU_F16, CPU_BF16, EVERY_HOOK)},
    {"attention_backward in FP8", KERNEL(attention_backward, cpu_attention_config, 40, 24,
                                         CPU_F8E4M3, CPU_F16, .fp8 = CPU_FP8_PER_TENSOR)},
    {"amax", KERNEL(amax, cpu_quantise_config, CPU_F16)},
    {"amax_total", {.kernel = WEFT_CPU_amax_total}},
    {"delay_amax", {.kernel = WEFT_CPU_delay_amax}},
    {"fp8_scales", {.kernel = WEFT_CPU_fp8_scales}},
    {"quantise", KERNEL(quantise, cpu_quantise_config, CPU_F16, CPU_F8E5M2)},
    {"quantise along tokens", KERNEL(quantise, cpu_quantise_config, CPU_F16, CPU_F16, true)},
    {"wide sparse", KERNEL(sparse, cpu_sparse_config, 40, 24, CPU_BF16, CPU_BF16, 16)},
    {"narrow sparse_backward",
     KERNEL(sparse_backward, cpu_sparse_config, 40, 24, CPU_F16, CPU_F16, 2)},
    {"sparse_scatter", KERNEL(sparse_scatter, cpu_sparse_config, 40, 24, CPU_F16)},
    {"sparse_loss", KERNEL(sparse_loss, cpu_sparse_config, 40, 0, CPU_F16, CPU_F16, 8)},
    {"sum_copies", KERNEL(sum_copies, cpu_sum_copies_config, CPU_BF16)},
    {"column_max", {.kernel = WEFT_CPU_column_max}},
    {"cache_append", KERNEL(cache_append, cpu_append_config, 2304)},
    {"merge", KERNEL(merge, cpu_merge_config, 77, CPU_F32, CPU_F16)},
    {"adamw", KERNEL(adamw, cpu_adamw_config, CPU_BF16)},
    {"class_statistics", KERNEL(class_statistics, cpu_loss_config, 50257, CPU_F16, CPU_I32)},
    {"glu_backward", KERNEL(glu_backward, cpu_glu_backward_config, CPU_F16, true)},
    {"grouped", KERNEL(grouped, cpu_linear_config, 77, CPU_F16, CPU_BF16, CPU_F16, true, 2,
                       .rows_at_once = 2, .gathers = true)},
    {"grouped_combine", KERNEL(grouped_combine, cpu_linear_config, 77, CPU_BF16, CPU_F16, CPU_BF16,
                               true, 1, .rows_at_once = 1, .combines = true, .weighted = true)},
    {"indexer_merge", KERNEL(indexer_merge, cpu_indexer_config, 7, 19, CPU_F16)},
    {"merge_choices", {.kernel = WEFT_CPU_merge_choices}},
    {"moe_bias_gradient", KERNEL(moe_bias_gradient, cpu_moe_config, CPU_F16, .out_dtype = CPU_F16)},
    {"moe_combine", KERNEL(moe_combine, cpu_moe_config, CPU_F16, .out_dtype = CPU_BF16)},
    {"moe_route", KERNEL(moe_route, cpu_moe_config, CPU_F16)},
    {"moe_route_backward", KERNEL(moe_route_backward, cpu_moe_config, CPU_F16)},
    {"moe_sort", {.kernel = WEFT_CPU_moe_sort}},
    {"moe_spread", KERNEL(moe_spread, cpu_moe_config, CPU_F16, true, true)},
};

static weft_expr every_term(void) {
    weft_expr expr = {0};
    int a = weft_expr_input(&expr, 0), b = weft_expr_input(&expr, 1);
    a = weft_expr_binary(&expr, WEFT_TERM_MUL, a, weft_expr_constant(&expr, 0.5));
    for (weft_term_kind kind = WEFT_TERM_ADD; kind <= WEFT_TERM_MAX; kind++)
        a = weft_expr_binary(&expr, kind, a, b);
    for (weft_term_kind kind = WEFT_TERM_SIGMOID; kind <= WEFT_TERM_ROUND_BF16; kind++)
        a = weft_expr_unary(&expr, kind, a);
    return expr;
}

static void check_symbols(const weft_bytes *image, const char *target) {
    LLVMMemoryBufferRef buffer =
        LLVMCreateMemoryBufferWithMemoryRangeCopy(image->data, image->size, "kernel");
    char *message = NULL;
    LLVMBinaryRef object = LLVMCreateBinary(buffer, NULL, &message);
    require(object);
    const char *entry = image->data + image->size - WEFT_ENTRY_NAME_BYTES;
    bool has_entry = false;
    LLVMSectionIteratorRef section = LLVMObjectFileCopySectionIterator(object);
    LLVMSymbolIteratorRef symbol = LLVMObjectFileCopySymbolIterator(object);
    for (; !LLVMObjectFileIsSymbolIteratorAtEnd(object, symbol); LLVMMoveToNextSymbol(symbol)) {
        const char *name = LLVMGetSymbolName(symbol);
        LLVMMoveToContainingSection(section, symbol);
        bool is_source_file = strchr(name, '.') != NULL;
        if (LLVMObjectFileIsSectionIteratorAtEnd(object, section) && !is_source_file)
            fail_at(__FILE__, __LINE__, "code for %s needs %s", target, name);
        has_entry |= strcmp(name, entry) == 0;
    }
    assert_true(has_entry);
    LLVMDisposeSymbolIterator(symbol);
    LLVMDisposeSectionIterator(section);
    LLVMDisposeBinary(object);
    LLVMDisposeMemoryBuffer(buffer);
}

static void has_no_undefined_symbols(void **state) {
    weft_cpu_launch launch = ((const object_case *)*state)->launch;
    weft_expr formula = every_term();
    launch.formula = &formula;
    for (const char *const *target = all_targets; *target; target++) {
        weft_bytes image = {0};
        assert_ok(compile_kernel(*target, &launch, false, &image));
        check_symbols(&image, *target);
        free(image.data);
    }
    weft_cpu_recipe bytes;
    weft_recipe recipe = weft_cpu_recipe_of(&launch, &bytes);
    weft_jit_job job = cross_job(weft_find_machine("aarch64"), &recipe);
    weft_bytes image = {0};
    assert_ok(weft_jit_run(&job, &image));
    check_symbols(&image, "aarch64");
    free(image.data);
}

static void every_kernel_has_a_row(void **state) {
    (void)state;
#define LIST_KERNEL(name) WEFT_CPU_##name,
    static const weft_cpu_kernel kernels[] = {WEFT_CPU_KERNELS(LIST_KERNEL)};
    for (size_t i = 0; i < WEFT_COUNT(kernels); i++) {
        bool has_row = false;
        for (size_t row = 0; row < WEFT_COUNT(cases); row++)
            has_row |= cases[row].launch.kernel == kernels[i];
        if (!has_row)
            fail_at(__FILE__, __LINE__, "%s has no row", weft_cpu_kernel_name(kernels[i]));
    }
}

static const weft_cpu_launch small_kernel = {.kernel = WEFT_CPU_column_max};

static void broken_recipe_is_refused(void **state) {
    (void)state;
    weft_bytes image = {0};
    assert_error(compile_kernel("host", &small_kernel, true, &image), WEFT_E_COMPILE, "terminator");
    assert_null(image.data);
}

static void unknown_target_is_refused(void **state) {
    (void)state;
    weft_target target;
    assert_error(weft_compiler_llvm.name_target("z80", &target), WEFT_E_INVALID,
                 "\"z80\"; weft has host");
    weft_device *device = NULL;
    setenv("WEFT_CPU_TARGET", "z80", 1);
    weft_status status = weft_backend_cpu.open(&(weft_device_options){0}, &device, &target);
    unsetenv("WEFT_CPU_TARGET");
    assert_error(status, WEFT_E_INVALID, "WEFT_CPU_TARGET");
#ifdef __x86_64__
    setenv("WEFT_CPU_TARGET", "aarch64", 1);
    status = weft_backend_cpu.open(&(weft_device_options){0}, &device, &target);
    unsetenv("WEFT_CPU_TARGET");
    assert_error(status, WEFT_E_UNAVAILABLE, "cannot run aarch64 code");
#endif
}

static void loads_an_image_twice_but_not_a_damaged_one(void **state) {
    (void)state;
    const weft_backend *cpu = &weft_backend_cpu;
    weft_target target;
    weft_device *device = NULL;
    weft_kernel *first = NULL, *second = NULL;
    weft_bytes image = {0};
    assert_ok(compile_kernel("host", &small_kernel, false, &image));
    require(image.data);
    assert_ok(cpu->open(&(weft_device_options){0}, &device, &target));
    image.data[0] ^= 1;
    assert_error(cpu->load(device, &image, &first), WEFT_E_COMPILE, "LLVM");
    image.data[0] ^= 1;
    assert_error(cpu->load(device, &(weft_bytes){image.data, 8}, &first), WEFT_E_COMPILE, "image");
    assert_ok(cpu->load(device, &image, &first));
    assert_ok(cpu->load(device, &image, &second));
    assert_non_null(first);
    assert_ptr_equal(first, second);
    cpu->close(device);
    free(image.data);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kernel_has_a_row),
        cmocka_unit_test(broken_recipe_is_refused),
        cmocka_unit_test(unknown_target_is_refused),
        cmocka_unit_test(loads_an_image_twice_but_not_a_damaged_one),
    };
    return RUN_TABLE(cases, has_no_undefined_symbols) + cmocka_run_group_tests(tests, NULL, NULL);
}
