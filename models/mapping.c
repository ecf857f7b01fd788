#include "models/mapping.h"

#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

weft_status weft_map_descriptor(int descriptor, const char *path, weft_mapping *out) {
    struct stat info;
    if (fstat(descriptor, &info) != 0)
        return weft_file_error(path, "read");
    WEFT_EXPECT(S_ISREG(info.st_mode), WEFT_E_INVALID, "%s: not a regular file", path);
    size_t size = (size_t)info.st_size;
    void *data = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0) : NULL;
    if (data == MAP_FAILED)
        return weft_file_error(path, "map");
    *out = (weft_mapping){data, size, info.st_ino};
    return WEFT_OK;
}

weft_status weft_map_path(const char *path, weft_mapping *out) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A pipe would wait. */
    if (descriptor < 0)
        return weft_file_error(path, "open");
    weft_status status = weft_map_descriptor(descriptor, path, out);
    close(descriptor);
    return status;
}

void weft_unmap(weft_mapping *mapping) {
    if (mapping->data)
        munmap((void *)mapping->data, mapping->size);
    *mapping = (weft_mapping){0};
}
