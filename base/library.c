#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

weft_status weft_library_find(void *library, const char *file, const char *const *names,
                              void *table) {
    for (size_t i = 0; names[i]; i++) {
        void *address = dlsym(library, names[i]);
        WEFT_EXPECT(address, WEFT_E_UNAVAILABLE, "%s is too old: it lacks %s", file, names[i]);
        memcpy((char *)table + i * sizeof address, &address, sizeof address);
    }
    return WEFT_OK;
}
