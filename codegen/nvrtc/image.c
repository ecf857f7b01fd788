/* Compiles instances of the embedded kernels with NVRTC. */
#include "codegen/nvrtc/image.h"

#include "codegen/nvrtc/library.h"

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

static weft_status check(const weft_nvrtc *nvrtc, nvrtcResult result) {
    if (result == NVRTC_SUCCESS)
        return WEFT_OK;
    return WEFT_FAIL(result == NVRTC_ERROR_OUT_OF_MEMORY ? WEFT_E_MEMORY : WEFT_E_COMPILE, "%s",
                     nvrtc->nvrtcGetErrorString(result));
}

weft_status weft_nvrtc_fingerprint(const weft_target *target, weft_text *out) {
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
