#include "runtime/cuda/nccl_library.h"

weft_nccl_library weft_nccl;
static weft_status load_failure;

static void open_library(void) {
    static const char *const names[] = {WEFT_NCCL_FUNCTIONS(WEFT_SYMBOL_NAME) NULL};
    load_failure = weft_status_wrap(weft_library_open("libnccl.so.2", true, names, &weft_nccl),
                                    "several CUDA ranks need NCCL");
}

weft_status weft_nccl_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_library);
    return load_failure ? weft_status_copy(load_failure) : WEFT_OK;
}

void weft_nccl_describe(weft_text *out) {
    weft_status status = weft_nccl_load();
    int version = 0;
    if (status)
        weft_text_printf(out, "%s\n", weft_status_message(status));
    else if (weft_nccl.ncclGetVersion(&version) == ncclSuccess)
        weft_text_printf(out, "NCCL %d.%d.%d\n", version / 10000, version / 100 % 100,
                         version % 100);
    weft_status_free(status);
}
