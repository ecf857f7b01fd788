/* Compiles instances of the embedded kernels with NVRTC. */
#include "codegen/nvrtc/image.h"
#include "codegen/nvrtc/library.h"
#include "codegen/nvrtc/rules.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <xxhash.h>

#define WEFT_CUDA_SOURCE(symbol, name) extern const char(symbol)[];
#include "generated/cuda_sources.h"
#undef WEFT_CUDA_SOURCE

static const char *const source_texts[] = {
#define WEFT_CUDA_SOURCE(symbol, name) symbol,
#include "generated/cuda_sources.h"
#undef WEFT_CUDA_SOURCE
};

static const char *const source_names[] = {
#define WEFT_CUDA_SOURCE(symbol, name) name,
#include "generated/cuda_sources.h"
#undef WEFT_CUDA_SOURCE
};

/* Without --no-cache, NVRTC would start the driver to keep a cache of its own. */
static const char *const flags[] = {"--std=c++17", "--no-cache", "-default-device",
                                    "--ptxas-options=-v"};

static weft_status name_target(const char *name, weft_target *out) {
    static const weft_target cards[] = {
        {"sm_80", 108, 163 << 10}, {"sm_86", 84, 99 << 10},    {"sm_89", 128, 99 << 10},
        {"sm_90", 132, 227 << 10}, {"sm_90a", 132, 227 << 10}, {"sm_100", 148, 227 << 10},
        {"sm_120", 170, 99 << 10},
    };
    for (size_t i = 0; i < WEFT_COUNT(cards); i++) {
        if (strcmp(name, cards[i].arch) == 0) {
            *out = cards[i];
            return WEFT_OK;
        }
    }
    return WEFT_FAIL(WEFT_E_INVALID,
                     "unknown target '%s': the CUDA targets are sm_80, sm_86, sm_89, sm_90, "
                     "sm_90a, sm_100 and sm_120",
                     name);
}

static weft_status check(const weft_nvrtc *nvrtc, nvrtcResult result) {
    if (result == NVRTC_SUCCESS)
        return WEFT_OK;
    return WEFT_FAIL(result == NVRTC_ERROR_OUT_OF_MEMORY ? WEFT_E_MEMORY : WEFT_E_COMPILE, "%s",
                     nvrtc->nvrtcGetErrorString(result));
}

static weft_status fingerprint(const weft_target *target, weft_text *out) {
    const weft_nvrtc *nvrtc = NULL;
    int major = 0;
    int minor = 0;
    WEFT_RETURN_IF(weft_nvrtc_load(&nvrtc));
    WEFT_RETURN_IF(check(nvrtc, nvrtc->nvrtcVersion(&major, &minor)));

    /* NVRTC does not report its patch level, so the size of its file stands in. */
    Dl_info library;
    struct stat file;
    bool found = dladdr((void *)nvrtc->nvrtcVersion, &library) && !stat(library.dli_fname, &file);
    weft_text_printf(out, "nvrtc %d.%d %lld %s", major, minor, found ? (long long)file.st_size : 0,
                     target->arch);
    for (size_t i = 0; i < WEFT_COUNT(flags); i++)
        weft_text_printf(out, " %s", flags[i]);
    XXH64_hash_t digest = 0;
    for (size_t i = 0; i < WEFT_COUNT(source_texts); i++)
        digest = XXH3_64bits_withSeed(source_texts[i], strlen(source_texts[i]), digest);
    weft_text_printf(out, " sources %016llx\n", (unsigned long long)digest);
    return WEFT_OK;
}

static weft_status read_log(const weft_nvrtc *nvrtc, nvrtcProgram program, char **log) {
    size_t size = 0;
    WEFT_RETURN_IF(check(nvrtc, nvrtc->nvrtcGetProgramLogSize(program, &size)));
    *log = weft_zeroed(size + 1, 1);
    return *log ? check(nvrtc, nvrtc->nvrtcGetProgramLog(program, *log)) : weft_out_of_memory();
}

/* The log's first error is enough for a one-line message. */
static weft_status explain(const weft_nvrtc *nvrtc, nvrtcResult result, const char *log) {
    const char *line = log ? strstr(log, "error") : NULL;
    if (!line)
        return check(nvrtc, result);
    while (line > log && line[-1] != '\n')
        line--;
    return WEFT_FAIL(WEFT_E_COMPILE, "NVRTC: %.*s", (int)strcspn(line, "\n"), line);
}

static weft_status read_image(const weft_nvrtc *nvrtc, nvrtcProgram program, const char *kernel,
                              weft_bytes *image) {
    weft_status status = WEFT_OK;
    char *data = NULL;
    size_t cubin_bytes = 0;
    size_t ptx_bytes = 0;
    WEFT_TRY(check(nvrtc, nvrtc->nvrtcGetCUBINSize(program, &cubin_bytes)));
    WEFT_TRY(check(nvrtc, nvrtc->nvrtcGetPTXSize(program, &ptx_bytes)));

    weft_cuda_image header = {.cubin_bytes = cubin_bytes, .ptx_bytes = ptx_bytes};
    (void)snprintf(header.entry, sizeof header.entry, "weft_%s", kernel);
    size_t size = sizeof header + cubin_bytes + ptx_bytes;
    WEFT_ALLOC(data, size);
    memcpy(data, &header, sizeof header);
    WEFT_TRY(check(nvrtc, nvrtc->nvrtcGetCUBIN(program, data + sizeof header)));
    WEFT_TRY(check(nvrtc, nvrtc->nvrtcGetPTX(program, data + sizeof header + cubin_bytes)));
    *image = (weft_bytes){data, size};
    data = NULL;
done:
    free(data);
    return status;
}

/* The roles of a persistent kernel share out the block's registers. With fewer than they count on,
 * the consumers would wait for ever. */
static weft_status check_registers(const char *kernel, const char *log) {
    WEFT_EXPECT(strncmp(kernel, "hopper_", strlen("hopper_")) != 0 ||
                    strstr(log, "Used 168 registers"),
                WEFT_E_COMPILE, "ptxas did not give it the 168 registers that its warps share out");
    return WEFT_OK;
}

weft_status weft_nvrtc_compile(const weft_target *target, const weft_recipe *recipe,
                               weft_bytes *image, char **log) {
    weft_status status = WEFT_OK;
    const weft_nvrtc *nvrtc = NULL;
    nvrtcProgram program = NULL;
    char *source = NULL;
    *log = NULL;
    WEFT_TRY(weft_nvrtc_load(&nvrtc));

    weft_text text = {0};
    if (recipe->broken)
        weft_text_printf(&text, "#error this kernel was broken on purpose by WEFT_FAULT\n");
    weft_text_append(&text, recipe->data, recipe->size);
    WEFT_TRY(weft_text_take(&text, &source));
    WEFT_TRY(check(nvrtc, nvrtc->nvrtcCreateProgram(&program, source, recipe->name,
                                                    WEFT_COUNT(source_texts), source_texts,
                                                    source_names)));

    /* Only a real architecture makes ptxas run, and so check the inline assembly. */
    char arch[sizeof target->arch + 8];
    (void)snprintf(arch, sizeof arch, "-arch=%s", target->arch);
    const char *options[WEFT_COUNT(flags) + 1] = {arch};
    memcpy(options + 1, flags, sizeof flags);
    nvrtcResult result = nvrtc->nvrtcCompileProgram(program, WEFT_COUNT(options), options);
    WEFT_TRY(read_log(nvrtc, program, log));
    if (result != NVRTC_SUCCESS)
        WEFT_TRY(explain(nvrtc, result, *log));
    WEFT_TRY(check_registers(recipe->name, *log));
    WEFT_TRY(read_image(nvrtc, program, recipe->name, image));
done:
    if (program)
        (void)nvrtc->nvrtcDestroyProgram(&program);
    free(source);
    return status;
}

static weft_status compile(const weft_target *target, const weft_recipe *recipe,
                           weft_bytes *image) {
    char *log = NULL;
    weft_status status = weft_nvrtc_compile(target, recipe, image, &log);
    free(log);
    return status;
}

static const weft_lowering_rule rules[] = {
    {&weft_op_linear, weft_nvrtc_lower_linear},
    {&weft_op_fused_linear, weft_nvrtc_lower_linear},
    {&weft_op_linear_weight_gradient, weft_nvrtc_lower_linear},
    {&weft_op_grouped_matmul, weft_nvrtc_lower_grouped},
    {&weft_op_expert_matmul, weft_nvrtc_lower_grouped},
    {&weft_op_head_linear, weft_nvrtc_lower_grouped},
    {&weft_op_grouped_weight_gradient, weft_nvrtc_lower_grouped},
    {&weft_op_sum, weft_nvrtc_lower_sum},
    {&weft_op_reduce_sum, weft_nvrtc_lower_sum},
    {&weft_op_adamw, weft_nvrtc_lower_adamw},
    {&weft_op_embedding, weft_nvrtc_lower_embedding},
    {&weft_op_embedding_backward, weft_nvrtc_lower_embedding_backward},
    {&weft_op_rms_norm, weft_nvrtc_lower_norm},
    {&weft_op_layer_norm, weft_nvrtc_lower_norm},
    {&weft_op_norm_backward, weft_nvrtc_lower_norm_backward},
    {&weft_op_rope, weft_nvrtc_lower_rope},
    {&weft_op_glu_backward, weft_nvrtc_lower_glu_backward},
    {&weft_op_moe_route, weft_nvrtc_lower_route},
    {&weft_op_moe_route_backward, weft_nvrtc_lower_route},
    {&weft_op_moe_permute, weft_nvrtc_lower_sort},
    {&weft_op_moe_sort, weft_nvrtc_lower_sort},
    {&weft_op_moe_spread, weft_nvrtc_lower_spread},
    {&weft_op_moe_unpermute, weft_nvrtc_lower_combine},
    {&weft_op_moe_combine, weft_nvrtc_lower_combine},
    {&weft_op_grouped_bias_gradient, weft_nvrtc_lower_bias_gradient},
    {&weft_op_cross_entropy, weft_nvrtc_lower_loss},
    {&weft_op_cross_entropy_backward, weft_nvrtc_lower_loss_backward},
    {&weft_op_linear_cross_entropy, weft_lower_linear_loss},
    {&weft_op_class_statistics, weft_nvrtc_lower_class_statistics},
    {&weft_op_linear_class_statistics, weft_lower_linear_statistics},
    {&weft_op_linear_class_gradient, weft_lower_linear_class_gradient},
    {&weft_op_attention, weft_nvrtc_lower_attention},
    {&weft_op_attention_backward, weft_nvrtc_lower_attention_backward},
    {&weft_op_paged_attention, weft_nvrtc_lower_attention},
    {&weft_op_indexer, weft_nvrtc_lower_indexer},
    {&weft_op_merge_choices, weft_nvrtc_lower_merge_choices},
    {&weft_op_indexer_backward, weft_nvrtc_lower_indexer_backward},
    {&weft_op_sparse_attention, weft_nvrtc_lower_sparse},
    {&weft_op_sink_sparse_attention, weft_nvrtc_lower_sparse},
    {&weft_op_sparse_attention_backward, weft_nvrtc_lower_sparse_backward},
    {&weft_op_indexer_kl_loss, weft_nvrtc_lower_kl_loss},
    {&weft_op_cache_append, weft_nvrtc_lower_cache_append},
    {&weft_op_attention_merge, weft_nvrtc_lower_attention_merge},
    {&weft_op_merge_parts, weft_nvrtc_lower_merge_parts},
    {&weft_op_amax, weft_nvrtc_lower_amax},
    {&weft_op_delay_amax, weft_nvrtc_lower_delay},
    {&weft_op_fp8_scales, weft_nvrtc_lower_scales},
    {&weft_op_quantise, weft_nvrtc_lower_quantise},
    {&weft_op_quantise_blocks, weft_nvrtc_lower_quantise},
    {NULL, NULL},
};

const weft_compiler weft_compiler_nvrtc = {
    .name_target = name_target,
    .lower_map = weft_nvrtc_lower_map,
    .lower_moves = weft_nvrtc_lower_moves,
    .rules = rules,
    .fingerprint = fingerprint,
    .compile = compile,
};
