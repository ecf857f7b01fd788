#include "tests/cpu/direct.h"

#include "runtime/backend.h"

const char *const all_targets[] = {
#ifdef __x86_64__
    "x86-64", "x86-64-v3", "x86-64-v4",
#else
    "host",
#endif
    NULL};

weft_status compile_kernel(const char *target, const weft_cpu_launch *launch, bool broken,
                           weft_bytes *image) {
    weft_target machine;
    WEFT_RETURN_IF(weft_compiler_llvm.name_target(target, &machine));
    weft_cpu_recipe bytes;
    weft_recipe recipe = weft_cpu_recipe_of(launch, &bytes);
    recipe.broken = broken;
    return weft_compiler_llvm.compile(&machine, &recipe, image);
}

void run_kernel(const char *target, const weft_cpu_launch *launch) {
    const weft_backend *cpu = &weft_backend_cpu;
    weft_bytes image = {0};
    weft_target opened;
    weft_device *device = NULL;
    weft_queue *queue = NULL;
    weft_kernel *kernel = NULL;
    assert_ok(compile_kernel(target, launch, false, &image));
    assert_ok(cpu->open(&(weft_device_options){.threads = 2}, &device, &opened));
    assert_ok(cpu->open_queue(device, NULL, &queue));
    assert_ok(cpu->load(device, &image, &kernel));
    free(image.data);
    weft_launch sizes = {.grid = {launch->tasks}, .shared_bytes = (int)launch->workspace_bytes};
    assert_ok(cpu->launch(queue, kernel, &sizes, (void *)launch->args));
    cpu->close_queue(queue);
    cpu->close(device);
}
