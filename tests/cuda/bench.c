#include "tests/cuda/bench.h"

#include "kernels_src/cuda/hopper_args.h"
#include "runtime/kernels.h"

#include <string.h>

void bench_open(const char *text, bench *out) {
    simulator_or_skip();
    *out = (bench){0};
    weft_context_options options = {.size = sizeof options, .device = "cuda"};
    assert_ok(weft_context_create(&options, &out->context));
    lowered_open(&(job_shape){.text = text}, &out->node);
}

void bench_close(bench *b) {
    for (int slot = 0; slot < WEFT_SLOT_COUNT; slot++)
        weft_memory_release(b->context, &b->memory[slot]);
    weft_context_destroy(b->context);
    lowered_release(&b->node);
}

void bench_reserve(bench *b, int slot, int64_t bytes) {
    assert_ok(weft_memory_alloc(b->context, 0, bytes, &b->memory[slot]));
    b->slots[slot] = b->memory[slot].address;
}

void bench_launch(const bench *b, const weft_launch *launch, int width, int height) {
    const weft_context *context = b->context;
    _Alignas(weft_cuda_hopper_head) char args[WEFT_MAX_ARGS_BYTES];
    weft_launch_arguments(launch, b->slots, args);
    weft_launch corner = *launch;
    corner.grid[0] = width;
    corner.grid[1] = height;
    if (launch->tensor_maps) {
        const unsigned jobs[] = {(unsigned)width, (unsigned)height};
        memcpy(args + offsetof(weft_cuda_hopper_head, width), jobs, sizeof jobs);
        corner.grid[0] = corner.grid[1] = 1;
    }
    size_t id = 0;
    weft_kernel *kernel = NULL;
    assert_ok(weft_kernels_request(context->kernels, &launch->recipe, &id));
    assert_ok(weft_kernels_build(context->kernels));
    assert_ok(weft_kernels_get(context->kernels, id, 0, &kernel));
    assert_ok(context->backend->launch(context->rank[0].queue, kernel, &corner, args));
}
