/* weft inside a program that has its own CUDA stream and its own tensors. */
#include "runtime/cuda/driver.h"
#include "tests/cuda/job.h"

#include <string.h>

static const job_shape shape = PRODUCT(WEFT_BF16, 40, 64, 48);

typedef struct program {
    CUdevice device;
    CUcontext context;
    CUstream stream;
} program;

static program start_program(void) {
    program self = {0};
    int devices = 0;
    assert_ok(weft_cuda_start(&devices));
    assert_ok(WEFT_CU(cuDeviceGet, &self.device, 0));
    assert_ok(WEFT_CU(cuDevicePrimaryCtxRetain, &self.context, self.device));
    assert_ok(WEFT_CU(cuCtxPushCurrent, self.context));
    assert_ok(WEFT_CU(cuStreamCreate, &self.stream, CU_STREAM_NON_BLOCKING));
    return self;
}

/* weft must have left the stream alive and the context current. */
static void end_program(const program *self) {
    CUcontext current = NULL;
    assert_ok(WEFT_CU(cuStreamDestroy, self->stream));
    assert_ok(WEFT_CU(cuCtxPopCurrent, &current));
    assert_ptr_equal(current, self->context);
    assert_ok(WEFT_CU(cuDevicePrimaryCtxRelease, self->device));
}

/* The upload is only queued, so work on any other stream would not see it. */
static weft_tensor upload(const program *self, weft_tensor host, size_t offset) {
    CUdeviceptr memory = 0;
    size_t bytes = weft_tensor_bytes(&host.tensor);
    assert_ok(WEFT_CU(cuMemAlloc, &memory, offset + bytes));
    assert_ok(WEFT_CU(cuMemcpyHtoDAsync, memory + offset, host.tensor.data, bytes, self->stream));
    host.tensor.data = (void *)memory;
    host.tensor.byte_offset = offset;
    host.tensor.device = (DLDevice){kDLCUDA, 0};
    return host;
}

static void run_on_own_tensors(size_t offset, bool on_default_stream) {
    program started = start_program(), own = started;
    if (on_default_stream)
        own.stream = NULL;
    sketch job;
    sketch_plan plan;
    tensor_list outputs;
    job_sketch(&shape, &job);
    assert_ok(sketch_compile(&job, (weft_context_options){.cuda_stream = own.stream}, &plan));
    assert_ok(sketch_execute(&job, &plan, &outputs));
    DLTensor *result = &outputs.items[0].tensor;
    memset(result->data, 0xFF, weft_tensor_bytes(result));
    weft_tensor tensors[] = {upload(&own, job.inputs.items[0], offset),
                             upload(&own, job.inputs.items[1], offset),
                             upload(&own, outputs.items[0], offset)};

    const gpusim_api *simulator = gpusim_open();
    if (simulator)
        simulator->reset_counters();
    assert_ok(weft_plan_run(plan.plan, tensors, 2, &tensors[2], 1));
    if (simulator && offset == 0) {
        gpusim_counters counted = simulator->counters(GPUSIM_ALL_DEVICES);
        assert_int_equal(counted.launches, 1);
        assert_int_equal(counted.bytes_to_host, sizeof(weft_fault));
    }

    assert_ok(WEFT_CU(cuMemcpyDtoHAsync, result->data, (CUdeviceptr)tensors[2].tensor.data + offset,
                      weft_tensor_bytes(result), own.stream));
    assert_ok(WEFT_CU(cuStreamSynchronize, own.stream));
    job_check(&job, &outputs);
    sketch_plan_release(&plan);
    sketch_release(&job);
    for (size_t i = 0; i < WEFT_COUNT(tensors); i++)
        assert_ok(WEFT_CU(cuMemFree, (CUdeviceptr)tensors[i].tensor.data));
    end_program(&started);
}

static void aligned_tensors_are_used_in_place(void **state) {
    (void)state;
    const gpusim_api *simulator = gpusim_open();
    if (simulator)
        simulator->fail_call("cuMemcpyDtoDAsync", 0, CUDA_ERROR_UNKNOWN);
    run_on_own_tensors(0, false);
    if (simulator)
        simulator->recover();
}

static void unaligned_tensors_work_too(void **state) {
    (void)state;
    run_on_own_tensors(2, false);
}

static void work_on_the_default_stream_comes_first(void **state) {
    (void)state;
    run_on_own_tensors(0, true);
}

/* The one page that is used lies 2^31 elements into a cache that is otherwise never touched. */
static void offsets_have_64_bits(void **state) {
    (void)state;
    enum { FAR_PAGE = 1 << 20, PAGE_BYTES = 16 * 128 * 2 };
    program own = start_program();
    sketch job;
    sketch_plan plan;
    tensor_list expected;
    tensor_list outputs;
    sketch_parse("cache: bf16[P=1,1,16,128]; table: i32[1,1] = 0; at: i32[1,1] = 15;"
                 "q: bf16[1,1,4,128];"
                 "o = paged_attention(q=q, k=cache, v=cache, page_table=table, positions=at)",
                 &job);
    assert_ok(sketch_run_plainly(&job, &expected));

    weft_tensor *cache = &job.inputs.items[0];
    *cache = upload(&own, *cache, (size_t)FAR_PAGE * PAGE_BYTES);
    cache->tensor.byte_offset = 0;
    cache->tensor.shape[0] = FAR_PAGE + 1;
    *(int32_t *)job.inputs.items[1].tensor.data = FAR_PAGE;
    assert_ok(sketch_compile(&job, (weft_context_options){.cuda_stream = own.stream}, &plan));
    assert_ok(sketch_execute(&job, &plan, &outputs));
    assert_outputs_match(&job, &outputs, &expected, false);

    sketch_plan_release(&plan);
    assert_ok(WEFT_CU(cuMemFree, (CUdeviceptr)cache->tensor.data));
    sketch_release(&job);
    end_program(&own);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(aligned_tensors_are_used_in_place),
        cmocka_unit_test(unaligned_tensors_work_too),
        cmocka_unit_test(work_on_the_default_stream_comes_first),
        cmocka_unit_test(offsets_have_64_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
