/* The Driver API's rules, and host sequences that break them. */
#include "suites/harness.h"

#include <jansson.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define assert_invalid(call) assert_int_equal((call), CUDA_ERROR_INVALID_VALUE)

static CUfunction empty_kernel(const char *directives) {
    char ptx[256];
    CUmodule module;
    snprintf(ptx, sizeof ptx,
             ".version 9.0\n.target sm_80\n.address_size 64\n.entry empty() %s {\n"
             ".shared .b8 tile[1024]; .reg .b32 r; mov.b32 r, tile; }",
             directives);
    assert_cuda(cuModuleLoadData(&module, ptx));
    return function_of(module, "empty");
}

static CUresult launch(CUfunction function, unsigned grid_y, unsigned threads, unsigned shared) {
    return cuLaunchKernel(function, 1, grid_y, 1, threads, 1, 1, shared, NULL, NULL, NULL);
}

static uint32_t read_word(CUdeviceptr address, CUstream stream) {
    uint32_t word = 0;
    assert_cuda(cuMemcpyDtoHAsync(&word, address, sizeof word, stream));
    assert_cuda(cuStreamSynchronize(stream));
    return word;
}

static void only_the_new_names_are_exported(void **state) {
    (void)state;
    assert_non_null(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    assert_null(dlsym(RTLD_DEFAULT, "cuMemAlloc"));
    assert_null(dlsym(RTLD_DEFAULT, "cuEventElapsedTime"));
    assert_null(dlsym(RTLD_DEFAULT, "cuStreamBeginCapture"));
}

static void the_device_count_is_a_setting(void **state) {
    (void)state;
    int count;
    CUdevice device;
    assert_cuda(cuDeviceGetCount(&count));
    assert_int_equal(count, 8);
    assert_int_equal(cuDeviceGet(&device, 8), CUDA_ERROR_INVALID_DEVICE);
    assert_true(sim->set("DEVICES", "0"));
    assert_int_equal(cuInit(0), CUDA_ERROR_NO_DEVICE);
    assert_false(sim->set("DEVICES", "many"));
    assert_false(sim->set("ARCH", "85"));
}

static void shared_memory_follows_the_card(void **state) {
    static const struct {
        const char *arch;
        int kib;
    } cards[] = {{"80", 163}, {"86", 99}, {"89", 99}, {"90", 227}};
    const CUfunction_attribute opt_in = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    (void)state;
    for (size_t i = 0; i < SIM_COUNT(cards); i++) {
        int limit;
        sim->set("ARCH", cards[i].arch);
        assert_cuda(
            cuDeviceGetAttribute(&limit, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 0));
        assert_int_equal(limit, cards[i].kib << 10);
        CUfunction kernel = empty_kernel("");
        assert_cuda(launch(kernel, 1, 32, 47 << 10));
        assert_invalid(launch(kernel, 1, 32, (47 << 10) + 1));
        assert_invalid(cuFuncSetAttribute(kernel, opt_in, limit - 1023));
        assert_cuda(cuFuncSetAttribute(kernel, opt_in, limit - 1024));
        assert_cuda(launch(kernel, 1, 32, (unsigned)limit - 1024));
    }
    assert_cuda(cuCtxSynchronize());
}

static void launch_limits_hold(void **state) {
    (void)state;
    CUfunction kernel = empty_kernel("");
    assert_cuda(launch(kernel, 65535, 1, 0));
    assert_cuda(launch(kernel, 1, 1024, 0));
    assert_invalid(launch(kernel, 0, 1, 0));
    assert_invalid(launch(kernel, 65536, 1, 0));
    assert_invalid(launch(kernel, 1, 1025, 0));
    assert_invalid(cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 65, 0, NULL, NULL, NULL));
    assert_invalid(launch(empty_kernel(".maxntid 64, 1, 1"), 1, 65, 0));
    assert_invalid(launch(empty_kernel(".reqntid 64"), 1, 32, 0));
    assert_cuda(launch(empty_kernel(".maxnreg 200"), 1, 256, 0));
    assert_int_equal(launch(empty_kernel(".maxnreg 200"), 1, 288, 0),
                     CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    assert_cuda(cuCtxSynchronize());
    assert_int_equal(sim->counters(0).launches, 3);
}

static void *allocate_without_context(void *result) {
    CUdeviceptr memory;
    *(CUresult *)result = cuMemAlloc(&memory, 4);
    return NULL;
}

static void each_thread_needs_a_context(void **state) {
    (void)state;
    pthread_t thread;
    CUresult result;
    assert_int_equal(pthread_create(&thread, NULL, allocate_without_context, &result), 0);
    pthread_join(thread, NULL);
    assert_int_equal(result, CUDA_ERROR_INVALID_CONTEXT);
}

static void handles_belong_to_one_context(void **state) {
    (void)state;
    CUfunction kernel = empty_kernel("");
    CUstream stream = new_stream();
    CUevent event = new_event();
    use_device(5);
    CUstream own = new_stream();
    assert_int_equal(launch(kernel, 1, 1, 0), CUDA_ERROR_INVALID_HANDLE);
    assert_int_equal(cuMemsetD8Async(allocate(4), 0, 4, stream), CUDA_ERROR_INVALID_HANDLE);
    assert_int_equal(cuEventRecord(event, own), CUDA_ERROR_INVALID_HANDLE);

    CUdeviceptr memory;
    assert_cuda(cuDevicePrimaryCtxRelease(5));
    assert_int_equal(cuMemAlloc(&memory, 4), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    use_device(5);
    assert_int_equal(cuStreamSynchronize(own), CUDA_ERROR_INVALID_HANDLE);
}

static void allocations_are_checked(void **state) {
    (void)state;
    CUdeviceptr memory;
    char host[8] = "";
    assert_invalid(cuMemAlloc(&memory, 0));
    assert_int_equal(cuMemAlloc(&memory, (size_t)17 << 30), CUDA_ERROR_OUT_OF_MEMORY);
    memory = allocate(4);
    assert_invalid(cuMemcpyHtoD(memory, host, 5));
    assert_invalid(cuMemcpyDtoH((void *)(uintptr_t)memory, memory, 4));
    assert_invalid(cuMemsetD16(memory + 1, 0, 1));
    assert_invalid(cuMemFree(memory + 1));
    assert_cuda(cuMemFree(memory));
    assert_invalid(cuMemFree(memory));

    /* The kernel refuses an address that the process cannot read. */
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    assert_int_equal(write(ends[1], (void *)(uintptr_t)allocate(4), 1), -1);
    close(ends[0]);
    close(ends[1]);
}

static void a_huge_allocation_is_poisoned_and_usable(void **state) {
    (void)state;
    size_t bytes = (size_t)9 << 30;
    CUdeviceptr memory = allocate(bytes);
    assert_cuda(cuMemsetD32(memory + bytes - 4, 7, 1));
    assert_words_equal(memory + bytes - 4, 1, 7);
    assert_words_equal(memory + bytes - 8, 1, UINT32_MAX);
    assert_cuda(cuMemFree(memory));
}

static void a_missing_event_wait_yields_poison(void **state) {
    (void)state;
    CUstream producer = new_stream();
    CUstream consumer = new_stream();
    CUevent event = new_event();
    CUdeviceptr word = allocate(4);
    assert_cuda(cuMemsetD32Async(word, 1, 1, producer));
    assert_int_equal(read_word(word, consumer), UINT32_MAX);

    assert_cuda(cuStreamWaitEvent(consumer, event, 0)); /* Not recorded yet. */
    assert_cuda(cuEventRecord(event, producer));
    assert_int_equal(read_word(word, consumer), UINT32_MAX);

    assert_cuda(cuStreamWaitEvent(consumer, event, 0));
    assert_cuda(cuMemsetD32Async(word, 2, 1, producer));
    assert_cuda(cuEventRecord(event, producer)); /* Too late for the wait above. */
    assert_int_equal(read_word(word, consumer), 1);
}

static void shuffled_streams_run_in_either_order(void **state) {
    (void)state;
    CUstream streams[] = {new_stream(), new_stream()};
    CUdeviceptr word = allocate(4);
    unsigned winners = 0;
    sim->set("STREAMS", "shuffled");
    for (int round = 0; round < 32; round++) {
        assert_cuda(cuMemsetD32Async(word, 1, 1, streams[0]));
        assert_cuda(cuMemsetD32Async(word, 2, 1, streams[1]));
        assert_cuda(cuStreamSynchronize(streams[0]));
        winners |= read_word(word, streams[1]);
    }
    assert_int_equal(winners, 1 | 2);
}

static void the_default_stream_orders_only_blocking_streams(void **state) {
    (void)state;
    CUstream blocking;
    uint32_t value = 5;
    CUdeviceptr word = allocate(4);
    assert_cuda(cuStreamCreate(&blocking, 0));
    assert_cuda(cuMemcpyHtoD(word, &value, sizeof value));
    assert_int_equal(read_word(word, new_stream()), UINT32_MAX);
    assert_int_equal(read_word(word, blocking), 5);
}

static void pinned_memory_is_touched_when_the_copy_runs(void **state) {
    (void)state;
    CUstream stream = new_stream();
    CUdeviceptr words = allocate(8);
    uint32_t pageable = 1;
    uint32_t *pinned;
    assert_cuda(cuMemAllocHost((void **)&pinned, 8));
    pinned[0] = pinned[1] = 1;
    assert_cuda(cuMemcpyHtoDAsync(words, &pageable, 4, stream));
    assert_cuda(cuMemcpyHtoDAsync(words + 4, pinned, 4, stream));
    assert_cuda(cuMemcpyDtoHAsync(pinned + 1, words + 4, 4, stream));
    pageable = pinned[0] = 2;
    assert_int_equal(pinned[1], 1);
    assert_cuda(cuStreamQuery(stream));
    assert_int_equal(pinned[1], pageable);
    assert_int_equal(read_word(words, stream), 1);
    assert_cuda(cuMemFreeHost(pinned));
}

static void rectangles_are_copied(void **state) {
    (void)state;
    char got[7] = "";
    CUdeviceptr middle = allocate(6);
    CUdeviceptr last = allocate(6);
    CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_HOST,
                          .srcHost = "abcdefghijklmnop",
                          .srcPitch = 4,
                          .srcXInBytes = 1,
                          .srcY = 1,
                          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                          .dstDevice = middle,
                          .dstPitch = 2,
                          .WidthInBytes = 2,
                          .Height = 3};
    assert_cuda(cuMemcpy2D(&copy));
    assert_cuda(cuMemcpyDtoD(last, middle, 6));
    assert_cuda(cuMemcpyDtoH(got, last, 6));
    assert_string_equal(got, "fgjkno");
    copy.dstPitch = 3;
    assert_invalid(cuMemcpy2D(&copy));
}

static void events_measure_time_once_reached(void **state) {
    (void)state;
    float milliseconds;
    CUevent start = new_event();
    CUevent end = new_event();
    assert_int_equal(cuEventElapsedTime(&milliseconds, start, end), CUDA_ERROR_INVALID_HANDLE);
    assert_cuda(cuEventRecord(start, NULL));
    assert_cuda(launch(empty_kernel(""), 1000, 32, 0));
    assert_cuda(cuEventRecord(end, NULL));
    assert_int_equal(cuEventElapsedTime(&milliseconds, start, end), CUDA_ERROR_NOT_READY);
    assert_cuda(cuEventSynchronize(end));
    assert_cuda(cuEventElapsedTime(&milliseconds, start, end));
    assert_true(milliseconds > 0);
}

static void any_call_can_be_made_to_fail(void **state) {
    (void)state;
    CUdeviceptr memory;
    const char *name;
    sim->fail_call("cuMemAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY);
    assert_true(sim->set("FAIL", "cuInit:0:34"));
    assert_cuda(cuMemAlloc(&memory, 4));
    assert_int_equal(cuMemAlloc(&memory, 4), CUDA_ERROR_OUT_OF_MEMORY);
    assert_cuda(cuMemAlloc(&memory, 4));
    assert_cuda(cuGetErrorName(cuInit(0), &name));
    assert_string_equal(name, "CUDA_ERROR_STUB_LIBRARY");
}

/* Returns the runner's exit status on one calibration case. */
static int run_runner(const char *variable, const char *value) {
    char *const arguments[] = {GPUSIM_RUNNER, GPUSIM_CASE_DIR "/10_mma_f16_one_warp", NULL};
    pid_t child;
    int status;
    setenv(variable, value, 1);
    assert_int_equal(posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ), 0);
    unsetenv(variable);
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

static void the_environment_reaches_another_process(void **state) {
    (void)state;
    assert_int_equal(run_runner("WEFT_GPUSIM_ARCH", "75"), 1);
    assert_int_equal(run_runner("WEFT_GPUSIM_FAIL", "cuLaunchKernel:0:701"), 1);
    assert_int_equal(run_runner("WEFT_GPUSIM_COUNTERS", "counters.json"), 0);
    json_t *counters = json_load_file("counters.json", 0, NULL);
    remove("counters.json");
    /* A 16 x 16 x 64 product takes eight m16n8k16 steps. */
    assert_int_equal(json_integer_value(json_object_get(counters, "tensor_instructions")), 8);
    assert_int_equal(json_array_size(json_object_get(counters, "devices")), 8);
    json_decref(counters);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(only_the_new_names_are_exported),
        DEVICE_TEST(the_device_count_is_a_setting),
        DEVICE_TEST(shared_memory_follows_the_card),
        DEVICE_TEST(launch_limits_hold),
        DEVICE_TEST(each_thread_needs_a_context),
        DEVICE_TEST(handles_belong_to_one_context),
        DEVICE_TEST(allocations_are_checked),
        DEVICE_TEST(a_huge_allocation_is_poisoned_and_usable),
        DEVICE_TEST(a_missing_event_wait_yields_poison),
        DEVICE_TEST(shuffled_streams_run_in_either_order),
        DEVICE_TEST(the_default_stream_orders_only_blocking_streams),
        DEVICE_TEST(pinned_memory_is_touched_when_the_copy_runs),
        DEVICE_TEST(rectangles_are_copied),
        DEVICE_TEST(events_measure_time_once_reached),
        DEVICE_TEST(any_call_can_be_made_to_fail),
        DEVICE_TEST(the_environment_reaches_another_process),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
