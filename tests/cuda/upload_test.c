/* Writes to a device pass through pinned buffers, from any number of threads. */
#include "base/parallel.h"
#include "runtime/context.h"
#include "runtime/cuda/upload.h"
#include "tests/cuda/job.h"

#include <string.h>

/* Each write refills both buffers, and ends within one. */
enum { WRITERS = WEFT_UPLOAD_LANES + 2, WORDS = WEFT_UPLOAD_BUFFER_BYTES * 7 / 8 + 3 };
static const int64_t write_bytes = WORDS * sizeof(uint32_t);

typedef struct target {
    weft_context *context;
    weft_memory memory;
    uint32_t *words;
} target;

static target open_target(size_t writers) {
    target t = {.words = calloc(writers, (size_t)write_bytes)};
    require(t.words);
    for (size_t i = 0; i < writers * WORDS; i++)
        t.words[i] = (uint32_t)i;
    weft_context_options options = {.size = sizeof options, .device = "cuda"};
    assert_ok(weft_context_create(&options, &t.context));
    assert_ok(weft_memory_alloc(t.context, 0, (int64_t)writers * write_bytes, &t.memory));
    return t;
}

static weft_status write_part(void *user, size_t index) {
    const target *t = user;
    return weft_backend_cuda.write(t->context->rank[0].device,
                                   t->memory.address + index * (size_t)write_bytes,
                                   t->words + index * WORDS, write_bytes);
}

static void check_and_close(target *t) {
    weft_block all = weft_flat_block(t->memory.bytes);
    weft_queue *queue = t->context->rank[0].queue;
    void *landed = malloc((size_t)all.row_bytes);
    require(landed);
    assert_ok(
        weft_backend_cuda.copy(queue, WEFT_TO_HOST, (uintptr_t)landed, t->memory.address, &all));
    assert_ok(weft_backend_cuda.finish(queue));
    assert_int_equal(memcmp(landed, t->words, (size_t)all.row_bytes), 0);
    free(landed);
    free(t->words);
    weft_memory_release(t->context, &t->memory);
    weft_context_destroy(t->context);
}

/* The simulator reads a buffer as late as it may, so one that is refilled too early shows. */
static void more_threads_than_lanes_write_at_once(void **state) {
    (void)state;
    target t = open_target(WRITERS);
    assert_ok(weft_parallel_for(WRITERS, WRITERS, write_part, &t));
    check_and_close(&t);
}

static void a_failed_write_leaves_its_lane_usable(void **state) {
    (void)state;
    static const char *const calls[] = {"cuMemHostAlloc", "cuEventRecord", "cuEventSynchronize"};
    const gpusim_api *simulator = simulator_or_skip();
    target t = open_target(1);
    for (size_t i = 0; i < WEFT_COUNT(calls); i++) {
        simulator->fail_call(calls[i], 0, CUDA_ERROR_OUT_OF_MEMORY);
        assert_error(write_part(&t, 0), WEFT_E_MEMORY, calls[i]);
    }
    assert_ok(write_part(&t, 0));
    check_and_close(&t);
}

static void weights_are_uploaded_from_pinned_memory(void **state) {
    (void)state;
    const gpusim_api *simulator = simulator_or_skip();
    sketch job;
    sketch_plan plan;
    sketch_parse("x: f32[3,8]; w: param f32[500,8]; y = linear(x=x, w=w)", &job);
    simulator->reset_counters();
    assert_ok(sketch_compile(&job, (weft_context_options){.cuda_kernels = "portable"}, &plan));
    gpusim_counters counted = simulator->counters(GPUSIM_ALL_DEVICES);
    assert_true(counted.pinned_bytes_uploaded >= sizeof(float[500][8]));
    assert_int_equal(counted.pageable_bytes_uploaded, 0);
    sketch_plan_release(&plan);
    sketch_release(&job);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_are_uploaded_from_pinned_memory),
        cmocka_unit_test(more_threads_than_lanes_write_at_once),
        cmocka_unit_test(a_failed_write_leaves_its_lane_usable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
