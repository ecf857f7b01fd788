/* What processes find out about each other's hosts: shared cores, shared GPUs, and clocks. */
#include "base/clock.h"
#include "base/host_cores.h"
#include "codegen/cache.h"
#include "runtime/world/world.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

typedef struct whereabouts {
    weft_digest host, gpus;
    uint64_t open_cards;
    weft_core_limits cores;
} whereabouts;

/* Slurm may confine each task to its own card, and then tells every one that it has GPU 0. */
static uint64_t find_open_cards(void) {
    uint64_t cards = 0;
    for (int card = 0; card < 64; card++) {
        char path[32];
        (void)snprintf(path, sizeof path, "/dev/nvidia%d", card);
        cards |= (uint64_t)(access(path, R_OK | W_OK) == 0) << card;
    }
    return cards;
}

static whereabouts find_own(void) {
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    const char *gpus = getenv("CUDA_VISIBLE_DEVICES");
    return (whereabouts){weft_digest_of(host, strlen(host)),
                         weft_digest_of(gpus ? gpus : "", gpus ? strlen(gpus) : 0),
                         find_open_cards(), weft_find_core_limits("")};
}

static bool are_equal(weft_digest a, weft_digest b) {
    return memcmp(&a, &b, sizeof a) == 0;
}

weft_status weft_world_find_place(weft_world *world) {
    weft_status status = WEFT_OK;
    whereabouts own = find_own(), *all = NULL;
    weft_core_limits *neighbours = NULL;
    size_t count = 0;
    WEFT_ALLOC(all, (size_t)world->size);
    WEFT_ALLOC(neighbours, (size_t)world->size);
    WEFT_TRY(weft_world_meet(world, "joining", &own, sizeof own, all));
    for (int rank = 0; rank < world->size; rank++) {
        if (!are_equal(all[rank].host, own.host))
            continue;
        neighbours[count++] = all[rank].cores;
        world->place += rank < world->rank && are_equal(all[rank].gpus, own.gpus) &&
                        all[rank].open_cards == own.open_cards;
    }
    world->cores = weft_share_cores(&own.cores, neighbours, count);
done:
    free(neighbours);
    free(all);
    return status;
}

/* Rank 0 reads its clock between two meetings. That is after this process came to the first, and
 * before it leaves the second, which bounds the offset from both sides. */
weft_status weft_world_find_clock_offset(weft_world *world, int64_t *offset_ns) {
    enum { MEETINGS = 8 };
    weft_status status = WEFT_OK;
    int64_t *clocks = NULL, least = INT64_MIN, most = INT64_MAX, before = 0;
    WEFT_ALLOC(clocks, (size_t)world->size);
    for (int i = 0; i < MEETINGS; i++) {
        int64_t now = weft_now_ns();
        WEFT_TRY(weft_world_meet(world, "comparing clocks", &now, sizeof now, clocks));
        least = weft_max(least, clocks[0] - weft_now_ns());
        most = i ? weft_min(most, clocks[0] - before) : most;
        before = now;
    }
    /* On one host the clocks are the same, and an estimate could only make that worse. */
    *offset_ns = least <= 0 && most >= 0 ? 0 : least + (most - least) / 2;
done:
    free(clocks);
    return status;
}
