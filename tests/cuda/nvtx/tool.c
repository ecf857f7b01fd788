/* A tool for NVTX to inject. It writes down the ranges of weft's domain, as "outer[inner[]]". */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

EXPORT char tool_log[4096];

static nvtxDomainHandle_t watched(void) {
    return (nvtxDomainHandle_t)tool_log;
}

static int note(nvtxDomainHandle_t domain, const char *text, char bracket) {
    if (domain != watched())
        return 0;
    size_t used = strlen(tool_log);
    (void)snprintf(tool_log + used, sizeof tool_log - used, "%s%c", text, bracket);
    return 0;
}

static nvtxDomainHandle_t create_domain(const char *name) {
    return strcmp(name, "weft") == 0 ? watched() : NULL;
}

static int push(nvtxDomainHandle_t domain, const nvtxEventAttributes_t *range) {
    return note(domain, range->messageType == NVTX_MESSAGE_TYPE_ASCII ? range->message.ascii : "?",
                '[');
}

static int pop(nvtxDomainHandle_t domain) {
    return note(domain, "", ']');
}

EXPORT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
    const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
    NvtxFunctionTable slots = NULL;
    unsigned count = 0;
    if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &slots, &count))
        return 0;
    *slots[NVTX_CBID_CORE2_DomainCreateA] = (NvtxFunctionPointer)create_domain;
    *slots[NVTX_CBID_CORE2_DomainRangePushEx] = (NvtxFunctionPointer)push;
    *slots[NVTX_CBID_CORE2_DomainRangePop] = (NvtxFunctionPointer)pop;
    return 1;
}
