#include "runtime/mpi/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

weft_mpi_library weft_mpi;
static weft_status load_failure;

static weft_status find_handles(void) {
#ifdef OPEN_MPI /* Its handles are the addresses of objects in the library. */
    static const char *const names[] = {"ompi_mpi_comm_world", "ompi_mpi_comm_null",
                                        "ompi_mpi_byte", "ompi_mpi_errors_return", NULL};
    /* A program that links MPI may have its own copies of them, which are then the real ones. */
    return weft_library_find(RTLD_DEFAULT, WEFT_MPI_SONAME, names, &weft_mpi.handles);
#else
    weft_mpi.handles.world = MPI_COMM_WORLD;
    weft_mpi.handles.no_communicator = MPI_COMM_NULL;
    weft_mpi.handles.byte = MPI_BYTE;
    weft_mpi.handles.errors_return = MPI_ERRORS_RETURN;
    return WEFT_OK;
#endif
}

static weft_status open_library(void) {
    static const char *const names[] = {WEFT_MPI_FUNCTIONS(WEFT_SYMBOL_NAME) NULL};
    /* By name first, which finds a copy that is loaded already. MPI's plug-ins need its symbols. */
    void *library = dlopen(WEFT_MPI_SONAME, RTLD_NOW | RTLD_GLOBAL);
    if (!library)
        library = dlopen(WEFT_MPI_FOLDER "/" WEFT_MPI_SONAME, RTLD_NOW | RTLD_GLOBAL);
    WEFT_EXPECT(library, WEFT_E_UNAVAILABLE, "%s", dlerror());
    WEFT_RETURN_IF(weft_library_find(library, WEFT_MPI_SONAME, names, &weft_mpi));
    return find_handles();
}

static void load_once(void) {
    load_failure = weft_status_wrap(open_library(), "cannot load MPI");
}

weft_status weft_mpi_load(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return weft_status_copy(load_failure);
}

weft_status weft_mpi_version(weft_text *out) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
    int length = 0;
    WEFT_RETURN_IF(weft_mpi_load());
    WEFT_RETURN_IF(WEFT_MPI(MPI_Get_library_version, version, &length));
    weft_text_printf(out, "%.*s\n", (int)strcspn(version, ",\n"), version);
    return WEFT_OK;
}

weft_status weft_mpi_check(int result, const char *function) {
    if (result == MPI_SUCCESS)
        return WEFT_OK;
    char reason[MPI_MAX_ERROR_STRING] = "";
    int length = 0;
    weft_mpi.MPI_Error_string(result, reason, &length);
    return WEFT_FAIL(WEFT_E_DEVICE, "%s failed: %s", function, reason);
}
