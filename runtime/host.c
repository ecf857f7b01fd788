#include "runtime/host.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* From this size on, memory is mapped: it is then zero, costs nothing until touched, and can use
 * huge pages, which make loading weights several times faster. */
enum { HUGE_PAGE = 2 << 20 };

static void *map_aligned(size_t bytes) {
    bytes = (size_t)weft_round_up((int64_t)bytes, sysconf(_SC_PAGESIZE));
    char *wide =
        mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (wide == MAP_FAILED)
        return NULL;
    size_t before = -(uintptr_t)wide % HUGE_PAGE;
    if (before)
        munmap(wide, before);
    munmap(wide + before + bytes, HUGE_PAGE - before);
    madvise(wide + before, bytes, MADV_HUGEPAGE);
    return wide + before;
}

weft_status weft_host_alloc(weft_device *device, int64_t bytes, weft_address *out) {
    (void)device;
    void *memory = NULL;
    if (bytes >= HUGE_PAGE)
        memory = map_aligned((size_t)bytes);
    else if (posix_memalign(&memory, WEFT_TENSOR_ALIGNMENT, (size_t)bytes) != 0)
        memory = NULL;
    WEFT_EXPECT(memory, WEFT_E_MEMORY, "cannot allocate %lld bytes", (long long)bytes);
    *out = (weft_address)(uintptr_t)memory;
    return WEFT_OK;
}

void weft_host_release(weft_device *device, weft_address memory, int64_t bytes) {
    (void)device;
    if (bytes >= HUGE_PAGE)
        munmap(weft_host_pointer(memory), (size_t)bytes);
    else
        free(weft_host_pointer(memory));
}

weft_status weft_host_write(weft_device *device, weft_address to, const void *from, int64_t bytes) {
    (void)device;
    memcpy(weft_host_pointer(to), from, (size_t)bytes);
    return WEFT_OK;
}

weft_status weft_host_copy(weft_queue *queue, weft_direction direction, weft_address to,
                           weft_address from, const weft_block *block) {
    (void)queue, (void)direction;
    weft_block_copy(weft_host_pointer(to), weft_host_pointer(from), block);
    return WEFT_OK;
}

weft_status weft_host_zero(weft_queue *queue, weft_address memory, int64_t bytes) {
    (void)queue;
    if (bytes < HUGE_PAGE)
        memset(weft_host_pointer(memory), 0, (size_t)bytes);
    return WEFT_OK;
}

weft_status weft_host_finish(weft_queue *queue) {
    (void)queue;
    return WEFT_OK;
}
