#include "suites/harness.h"

#include <nvrtc.h>
#include <stdio.h>

const gpusim_api *sim;

CUcontext use_device(int device) {
    CUcontext context = NULL;
    assert_cuda(cuDevicePrimaryCtxRetain(&context, device));
    assert_cuda(cuCtxSetCurrent(context));
    return context;
}

int fresh_device(void **state) {
    static const char *const settings[] = {"ARCH",         "DEVICES", "MEMORY_MB",  "SEED",
                                           "STREAMS",      "RACES",   "TIMEOUT_MS", "LOOP_LIMIT",
                                           "PROXY_FENCES", "STALLS",  "WRONG_SUMS", "WGMMA_COST",
                                           "EVENT_TIMES"};
    (void)state;
    if (!(sim = gpusim_open()))
        return -1;
    for (size_t i = 0; i < SIM_COUNT(settings); i++)
        sim->set(settings[i], NULL);
    sim->recover();
    sim->reset_counters();
    assert_cuda(cuInit(0));
    use_device(0);
    return 0;
}

int run_rows(const void *rows, size_t count, size_t row_bytes, CMUnitTestFunction test) {
    struct CMUnitTest *tests = sim_alloc(count * sizeof *tests);
    for (size_t i = 0; i < count; i++) {
        void *row = (char *)rows + i * row_bytes;
        tests[i] = (struct CMUnitTest){*(const char **)row, test, fresh_device, NULL, row};
    }
    int failures = _cmocka_run_group_tests("rows", tests, count, NULL, NULL);
    free(tests);
    return failures;
}

char *compile_source(const char *source, const char *option) {
    const char *options[] = {"--no-cache", "-I" GPUSIM_KERNEL_DIR, "-arch=compute_80", option};
    bool names_arch = option && strncmp(option, "-arch", 5) == 0;
    options[2] = names_arch ? option : options[2];
    nvrtcProgram program;
    size_t bytes = 0;
    assert_int_equal(nvrtcCreateProgram(&program, source, "test.cu", 0, NULL, NULL), NVRTC_SUCCESS);
    if (nvrtcCompileProgram(program, option && !names_arch ? 4 : 3, options) != NVRTC_SUCCESS) {
        nvrtcGetProgramLogSize(program, &bytes);
        char *log = sim_alloc(bytes);
        nvrtcGetProgramLog(program, log);
        fputs(log, stderr);
        free(log);
        fail();
    }
    nvrtcGetPTXSize(program, &bytes);
    char *ptx = sim_alloc(bytes);
    nvrtcGetPTX(program, ptx);
    nvrtcDestroyProgram(&program);
    return ptx;
}

char *compile_file(const char *name, const char *option) {
    char source[128];
    snprintf(source, sizeof source, "#include \"%s\"\n", name);
    return compile_source(source, option);
}

CUmodule load_and_free(char *ptx) {
    CUmodule module = NULL;
    CUresult result = cuModuleLoadData(&module, ptx);
    free(ptx);
    assert_cuda(result);
    return module;
}

CUfunction function_of(CUmodule module, const char *name) {
    CUfunction function = NULL;
    assert_cuda(cuModuleGetFunction(&function, module, name));
    return function;
}

CUstream new_stream(void) {
    CUstream stream;
    assert_cuda(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return stream;
}

CUevent new_event(void) {
    CUevent event;
    assert_cuda(cuEventCreate(&event, 0));
    return event;
}

CUgraphExec end_capture(CUstream stream) {
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    assert_cuda(cuStreamEndCapture(stream, &graph));
    assert_cuda(cuGraphInstantiate(&executable, graph, 0));
    assert_cuda(cuGraphDestroy(graph));
    return executable;
}

CUdeviceptr allocate(size_t bytes) {
    CUdeviceptr memory = 0;
    assert_cuda(cuMemAlloc(&memory, bytes));
    return memory;
}

CUdeviceptr upload(const void *data, size_t bytes) {
    CUdeviceptr memory = allocate(bytes);
    assert_cuda(cuMemcpyHtoD(memory, data, bytes));
    assert_cuda(cuStreamSynchronize(NULL));
    return memory;
}

CUresult run_kernel(CUfunction function, unsigned blocks, unsigned threads, CUdeviceptr first,
                    CUdeviceptr second) {
    void *arguments[] = {&first, &second};
    assert_cuda(cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, 0, NULL, arguments, NULL));
    return cuCtxSynchronize();
}

void assert_reported(const char *fragment) {
    if (!strstr(sim->report(), fragment))
        fail_msg("the report \"%s\" does not mention \"%s\"", sim->report(), fragment);
}

void assert_words_equal(CUdeviceptr words, size_t count, uint32_t wanted) {
    for (size_t i = 0; i < count; i++) {
        uint32_t word = 0;
        assert_cuda(cuMemcpyDtoH(&word, words + i * sizeof word, sizeof word));
        if (word != wanted)
            fail_msg("word %zu is 0x%x, not 0x%x", i, word, wanted);
    }
}
