/* A kernel cache that cannot be written costs one warning, and nothing else. */
#include "tests/faults/scenarios.h"

#include <errno.h>
#include <string.h>

typedef struct disk {
    const char *name;
    const char *const *failing_calls;
    int error;
} disk;

static const char *const creations[] = {"mkdir", "creat", NULL};
static const char *const writes[] = {"fwrite", "fflush", NULL};

static const disk disks[] = {
    {"a read-only disk", creations, EROFS},
    {"a folder without permission", creations, EACCES},
    {"a full disk", writes, ENOSPC},
    {"a disk that fills up as the file is closed", (const char *[]){"fclose", NULL}, EDQUOT},
    {"a folder with no room for a name", (const char *[]){"linkat", NULL}, ENOSPC},
};

/* On a card, choices are stored as well as kernels. */
static const scenario *job_for(bool is_cold) {
    static const scenario cold = {"cold", run_graph, 1, "product.json", "cold checked", 2e-3};
    static const scenario warm = {"warm", run_graph, 1, "product.json", "", 2e-3};
    return is_cold ? &cold : &warm;
}

static int warnings_of(const scenario *job, const disk *row) {
    warning_count = 0;
    fail_every_call(row->failing_calls, row->error);
    assert_false(run_under_faults(job));
    return warning_count;
}

static void only_warns(void **state) {
    assert_int_equal(warnings_of(job_for(false), *state), 0);
    assert_int_equal(warnings_of(job_for(true), *state), 1);
}

int main(void) {
    prepare_scenarios();
    rehearse(job_for(false));
    return RUN_TABLE(disks, only_warns);
}
