#include "tests/faults/ledger.h"

#include "tests/faults/injection.h"

#include <assert.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { SLOTS = 1 << 16, DESCRIPTORS_SEEN = 32 };

typedef struct entry {
    uintptr_t key; /* Inverted, so that LeakSanitizer does not take it for a reference. */
    const void *caller;
} entry;

atomic_long mapped_pages, unjoined_threads;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static entry slots[SLOTS];
static atomic_size_t count;

static entry *slot_for(uintptr_t key) {
    size_t at = (key * 0x9E3779B97F4A7C15U >> 40) % SLOTS;
    while (slots[at].key && slots[at].key != key)
        at = (at + 1) % SLOTS;
    return &slots[at];
}

void *ledger_add(void *block, const void *caller) {
    if (!block || !calls_are_watched())
        return block;
    pthread_mutex_lock(&lock);
    entry *slot = slot_for(~(uintptr_t)block);
    count += !slot->key;
    assert(count < SLOTS / 2);
    *slot = (entry){~(uintptr_t)block, caller};
    pthread_mutex_unlock(&lock);
    return block;
}

/* The entries behind a gap are placed again, or searches would stop short of them. */
static void vacate(entry *slot) {
    slot->key = 0;
    for (size_t at = (size_t)(slot - slots); slots[at = (at + 1) % SLOTS].key;) {
        entry moved = slots[at];
        slots[at].key = 0;
        *slot_for(moved.key) = moved;
    }
    count--;
}

void ledger_remove(void *block) {
    if (!block || !count)
        return;
    pthread_mutex_lock(&lock);
    entry *slot = slot_for(~(uintptr_t)block);
    if (slot->key)
        vacate(slot);
    pthread_mutex_unlock(&lock);
}

const void *ledger_debtor(void) {
    for (size_t at = 0; count && at < SLOTS; at++)
        if (slots[at].key)
            return slots[at].caller;
    return NULL;
}

/* The simulated NCCL keeps a file in memory for each set-up that failed. */
static bool is_simulators(int descriptor) {
    char path[32], target[32] = "";
    (void)snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return readlink(path, target, sizeof target - 1) > 0 && strstr(target, "memfd:gpusim");
}

int count_descriptors(void) {
    int open_ones = 0;
    for (int descriptor = STDERR_FILENO + 1; descriptor < DESCRIPTORS_SEEN; descriptor++)
        open_ones += fcntl(descriptor, F_GETFD) >= 0 && !is_simulators(descriptor);
    return open_ones;
}
