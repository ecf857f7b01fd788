/* The address sanitizer does not know where a mapped file ends. The linker sends weft's mappings
 * here, which adds a page to each and forbids what follows the file. */
#include <stddef.h>
#include <sys/mman.h>

enum { GUARD_BYTES = 4096 };

void forbid(const void *start, size_t size) __asm__("__asan_poison_memory_region");
void allow(const void *start, size_t size) __asm__("__asan_unpoison_memory_region");
__typeof__(mmap) real_map __asm__("__real_mmap"), guarded_map __asm__("__wrap_mmap");
__typeof__(munmap) real_unmap __asm__("__real_munmap"), guarded_unmap __asm__("__wrap_munmap");

void *guarded_map(void *place, size_t size, int access, int flags, int descriptor, off_t offset) {
    char *start = real_map(place, size + GUARD_BYTES, access, flags, descriptor, offset);
    if (start != MAP_FAILED)
        forbid(start + size, GUARD_BYTES);
    return start;
}

int guarded_unmap(void *start, size_t size) {
    allow((char *)start + size, GUARD_BYTES);
    return real_unmap(start, size + GUARD_BYTES);
}
