#include "codegen/llvm/machine.h"

#include "base/parallel.h"

#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* A tile's sums take 24 of AVX-512's 32 registers, 12 of AVX2's 16, and 24 of NEON's 32. A row
 * more spills. The caches are typical ones, for a host that does not tell its own. The distances of
 * prefetches are the best measured on Zen 5 for AVX-512, and on Zen 3 for the others. */
#define AVX512_TILE .tile_rows = 6, .tile_vectors = 4, .cache_bytes = 1 << 20, .stream_ahead = 2048
#define NARROW_TILE .tile_rows = 6, .tile_vectors = 1, .cache_bytes = 1 << 19, .stream_ahead = 384
#define SSE_TILE .tile_rows = 2, .tile_vectors = 1, .cache_bytes = 1 << 19, .stream_ahead = 384

static weft_machine machines[] = {
    {.arch = "host", .tuning = {NARROW_TILE, .converts_f16 = true}},
#ifdef __x86_64__
    {"x86-64", "x86-64", "+sse2", {SSE_TILE}},
    {"x86-64-v3",
     "x86-64-v3",
     "+avx2,+fma,+f16c,+bmi,+bmi2,+lzcnt,+movbe",
     {NARROW_TILE, .converts_f16 = true, .shuffles_bytes = true}},
    {"x86-64-v4",
     "x86-64-v4",
     "+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl",
     {AVX512_TILE, .converts_f16 = true, .shuffles_bytes = true, .shuffles_floats = true}},
#endif
    /* On x86-64, only the tests have bitcode for this. */
    {"aarch64", "generic", "+neon", {NARROW_TILE, .converts_f16 = true}},
};

/* Whether a list such as "+avx,-avx2" has the first `length` characters of `feature` as an item. */
static bool lists(const char *features, const char *feature, size_t length) {
    while (*features) {
        size_t size = strcspn(features, ",");
        if (size == length && memcmp(features, feature, length) == 0)
            return true;
        features += size + (features[size] == ',');
    }
    return false;
}

static bool host_has(const char *wanted) {
    while (*wanted) {
        size_t size = strcspn(wanted, ",");
        if (!lists(machines[0].features, wanted, size))
            return false;
        wanted += size + (wanted[size] == ',');
    }
    return true;
}

static void start_llvm(void) {
    (void)LLVMInitializeNativeTarget();
    (void)LLVMInitializeNativeAsmPrinter();
    weft_machine *host = &machines[0];
    host->cpu = LLVMGetHostCPUName();
    host->features = LLVMGetHostCPUFeatures();
#ifdef __x86_64__
    if (host_has("+avx512f,+avx512bw,+avx512vl"))
        host->tuning = (cpu_machine){AVX512_TILE, .shuffles_floats = true};
    else if (!host_has("+avx"))
        host->tuning = (cpu_machine){SSE_TILE};
    host->tuning.converts_f16 = host_has("+f16c");
    host->tuning.shuffles_bytes = host_has("+avx2");
    host->tuning.fast_subnormals = strncmp(host->cpu, "znver", strlen("znver")) == 0;
#endif
    long cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (cache_bytes > 0)
        host->tuning.cache_bytes = cache_bytes;
}

/* Prepares LLVM, once, and describes this processor. */
static const weft_machine *host_machine(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_llvm);
    return &machines[0];
}

const weft_machine *weft_find_machine(const char *arch) {
    (void)host_machine();
    for (size_t i = 0; i < WEFT_COUNT(machines); i++)
        if (strcmp(machines[i].arch, arch) == 0)
            return &machines[i];
    return NULL;
}

weft_status weft_name_machine(const char *arch, weft_target *out) {
    if (weft_find_machine(arch)) {
        *out = (weft_target){.processors = weft_core_count()};
        (void)snprintf(out->arch, sizeof out->arch, "%s", arch);
        return WEFT_OK;
    }
    weft_text names = {0};
    for (size_t i = 0; i < WEFT_COUNT(machines); i++)
        weft_text_printf(&names, "%s%s", i ? ", " : "", machines[i].arch);
    weft_status status = WEFT_FAIL(WEFT_E_INVALID, "unknown CPU target \"%s\"; weft has %s", arch,
                                   names.items ? names.items : "host");
    weft_text_release(&names);
    return status;
}

bool weft_host_can_run(const weft_machine *machine) {
    return machine == host_machine() || host_has(machine->features);
}
