#include "runtime/cuda/ranges.h"

#ifdef WEFT_WITH_NVTX

#include <nvtx3/nvToolsExt.h>
#include <pthread.h>
#include <stdio.h>

static nvtxDomainHandle_t domain;

static void push_range(const char *kind, const char *name) {
    char text[256];
    (void)snprintf(text, sizeof text, "%s %s", kind, name);
    nvtxEventAttributes_t range = {.version = NVTX_VERSION,
                                   .size = NVTX_EVENT_ATTRIB_STRUCT_SIZE,
                                   .messageType = NVTX_MESSAGE_TYPE_ASCII,
                                   .message.ascii = text};
    nvtxDomainRangePushEx(domain, &range);
}

static void pop_range(void) {
    nvtxDomainRangePop(domain);
}

/* The first call loads the tool. Without one, there is no domain. */
static void create_domain(void) {
    domain = nvtxDomainCreateA("weft");
}

const weft_ranges *weft_cuda_ranges(void) {
    static const weft_ranges ranges = {push_range, pop_range};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_domain);
    return domain ? &ranges : NULL;
}

#else

const weft_ranges *weft_cuda_ranges(void) {
    return NULL;
}

#endif
