/* The CPU back end. A device is a JIT that holds kernels, and a queue is a pool of threads. */
#include "base/parallel.h"
#include "base/table.h"
#include "codegen/llvm/jit.h"
#include "runtime/cpu/pool.h"
#include "runtime/host.h"

#include <llvm-c/Core.h>
#include <llvm-c/LLJIT.h>
#include <pthread.h>

typedef struct cpu_device {
    int threads;
    bool spins;
    pthread_mutex_t lock; /* For the rest. */
    LLVMOrcLLJITRef jit;
    weft_table entries;    /* From names to addresses, since the JIT refuses a name twice. */
    weft_status diagnosed; /* Why the load in progress failed. */
} cpu_device;

/* The host, unless WEFT_CPU_TARGET names a lesser processor. */
static weft_status choose_target(weft_target *target) {
    const char *name = getenv("WEFT_CPU_TARGET");
    weft_status status = weft_name_machine(name && *name ? name : "host", target);
    if (!status && !weft_host_can_run(weft_find_machine(target->arch)))
        status = WEFT_FAIL(WEFT_E_UNAVAILABLE, "this processor cannot run %s code", target->arch);
    return weft_status_wrap(status, "WEFT_CPU_TARGET");
}

static weft_status describe(weft_text *out) {
    weft_target target;
    WEFT_RETURN_IF(choose_target(&target));
    const weft_machine *machine = weft_find_machine(target.arch);
    unsigned major, minor, patch;
    LLVMGetVersion(&major, &minor, &patch);
    weft_text_printf(out, "%s, %d cores, LLVM %u.%u.%u, register tiles of %d x %d\n", machine->cpu,
                     weft_core_count(), major, minor, patch, (int)machine->tuning.tile_rows,
                     (int)machine->tuning.tile_vectors * CPU_LANES);
    return WEFT_OK;
}

/* Replaces the JIT's own reporter, which prints. */
static void note_error(void *user, LLVMErrorRef error) {
    cpu_device *device = user;
    device->diagnosed =
        weft_status_first(device->diagnosed, weft_llvm_status(error, WEFT_E_COMPILE));
}

static void close_device(weft_device *opaque) {
    cpu_device *device = (cpu_device *)opaque;
    if (!device)
        return;
    if (device->jit)
        weft_status_free(weft_llvm_status(LLVMOrcDisposeLLJIT(device->jit), WEFT_E_DEVICE));
    weft_status_free(device->diagnosed);
    weft_table_release(&device->entries);
    pthread_mutex_destroy(&device->lock);
    free(device);
}

static weft_status open_device(const weft_device_options *options, weft_device **out,
                               weft_target *target) {
    weft_status status = WEFT_OK;
    cpu_device *device = NULL;
    WEFT_TRY(choose_target(target));
    if (options->threads > 0)
        target->processors = options->threads;
    WEFT_ALLOC(device, 1);
    device->threads = target->processors;
    device->spins = !options->oversubscribed;
    pthread_mutex_init(&device->lock, NULL);
    WEFT_TRY(weft_llvm_status(LLVMOrcCreateLLJIT(&device->jit, NULL), WEFT_E_UNAVAILABLE));
    LLVMOrcExecutionSessionSetErrorReporter(LLVMOrcLLJITGetExecutionSession(device->jit),
                                            note_error, device);
    *out = (weft_device *)device;
    device = NULL;
done:
    close_device((weft_device *)device);
    return status;
}

static weft_status link_object(cpu_device *device, const char *object, size_t size,
                               const char *name) {
    weft_status status = WEFT_OK;
    /* The JIT takes a name only once, so recording its address must not fail. */
    WEFT_RETURN_IF(weft_table_put_name(&device->entries, name, -1));
    LLVMMemoryBufferRef copy = LLVMCreateMemoryBufferWithMemoryRangeCopy(object, size, name);
    LLVMOrcJITDylibRef library = LLVMOrcLLJITGetMainJITDylib(device->jit);
    LLVMOrcExecutorAddress entry = 0;
    WEFT_TRY(
        weft_llvm_status(LLVMOrcLLJITAddObjectFile(device->jit, library, copy), WEFT_E_COMPILE));
    WEFT_TRY(weft_llvm_status(LLVMOrcLLJITLookup(device->jit, &entry, name), WEFT_E_COMPILE));
    WEFT_TRY(weft_table_put_name(&device->entries, name, (int64_t)entry));
done:
    status = weft_status_first(device->diagnosed, status);
    device->diagnosed = WEFT_OK;
    return status;
}

static weft_status load(weft_device *opaque, const weft_bytes *image, weft_kernel **out) {
    cpu_device *device = (cpu_device *)opaque;
    WEFT_EXPECT(image->size > WEFT_ENTRY_NAME_BYTES && image->data[image->size - 1] == '\0',
                WEFT_E_COMPILE, "not the image of a CPU kernel");
    size_t size = image->size - WEFT_ENTRY_NAME_BYTES;
    const char *name = image->data + size;
    weft_status status = WEFT_OK;
    pthread_mutex_lock(&device->lock);
    if (weft_table_get_name(&device->entries, name) < 0)
        status = link_object(device, image->data, size, name);
    if (!status)
        *out = (weft_kernel *)(uintptr_t)weft_table_get_name(&device->entries, name);
    pthread_mutex_unlock(&device->lock);
    return status;
}

static weft_status open_queue(weft_device *opaque, void *stream, weft_queue **out) {
    (void)stream;
    const cpu_device *device = (const cpu_device *)opaque;
    weft_pool *pool = NULL;
    WEFT_RETURN_IF(weft_pool_create(device->threads, device->spins, &pool));
    *out = (weft_queue *)pool;
    return WEFT_OK;
}

static void close_queue(weft_queue *queue) {
    weft_pool_destroy((weft_pool *)queue);
}

static weft_status launch_kernel(weft_queue *queue, weft_kernel *kernel, const weft_launch *launch,
                                 void *args) {
    weft_pool_job job = {
        .kernel = (cpu_kernel *)(uintptr_t)kernel,
        .args = args,
        .tasks = launch->grid[0],
        .workspace_bytes = (size_t)launch->shared_bytes,
    };
    return weft_pool_run((weft_pool *)queue, &job);
}

static weft_status share_out(weft_queue *queue, weft_host_task *task, const void *args,
                             int64_t tasks) {
    return weft_pool_run((weft_pool *)queue, &(weft_pool_job){task, args, tasks});
}

const weft_backend weft_backend_cpu = {
    .name = "cpu",
    .compiler = &weft_compiler_llvm,
    WEFT_HOST_BACKEND,
    .describe = describe,
    .open = open_device,
    .close = close_device,
    .load = load,
    .open_queue = open_queue,
    .close_queue = close_queue,
    .launch = launch_kernel,
    .share_out = share_out,
};
