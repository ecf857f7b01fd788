#include "codegen/nvrtc/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

static void *open_in_toolkit(const char *file) {
    const char *roots[] = {getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda",
                           "/opt/cuda"};
    const char *folders[] = {"lib64", "lib"};
    for (size_t i = 0; i < WEFT_COUNT(roots); i++) {
        for (size_t j = 0; roots[i] && roots[i][0] && j < WEFT_COUNT(folders); j++) {
            char path[PATH_MAX];
            int length = snprintf(path, sizeof path, "%s/%s/%s", roots[i], folders[j], file);
            void *library = length < PATH_MAX ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
            if (library)
                return library;
        }
    }
    return NULL;
}

weft_status weft_library_open(const char *file, bool toolkit, const char *const *names,
                              void *table) {
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        weft_status missing = WEFT_FAIL(WEFT_E_UNAVAILABLE, "%s", dlerror());
        library = toolkit ? open_in_toolkit(file) : NULL;
        if (!library)
            return missing;
        weft_status_free(missing);
    }
    return weft_library_find(library, file, names, table);
}

static weft_nvrtc nvrtc;
static weft_status nvrtc_failure;

/* NVRTC opens its built-ins by name, which only finds those beside it if they are loaded. */
static void preload_builtins(void) {
    int major = 0;
    int minor = 0;
    Dl_info self;
    if (nvrtc.nvrtcVersion(&major, &minor) != NVRTC_SUCCESS ||
        !dladdr((void *)nvrtc.nvrtcVersion, &self))
        return;
    const char *slash = strrchr(self.dli_fname, '/');
    int folder_length = slash ? (int)(slash - self.dli_fname) + 1 : 0;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d", folder_length, self.dli_fname,
                 major, minor) < PATH_MAX)
        (void)dlopen(path, RTLD_LAZY | RTLD_LOCAL);
}

static void load_nvrtc(void) {
    static const char *const names[] = {WEFT_NVRTC_FUNCTIONS(WEFT_SYMBOL_NAME) NULL};
    nvrtc_failure = weft_status_wrap(weft_library_open("libnvrtc.so.13", true, names, &nvrtc),
                                     "cannot load NVRTC 13 (install it, or set CUDA_HOME)");
    if (!nvrtc_failure)
        preload_builtins();
}

weft_status weft_nvrtc_load(const weft_nvrtc **out) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_nvrtc);
    *out = &nvrtc;
    return nvrtc_failure ? weft_status_copy(nvrtc_failure) : WEFT_OK;
}
