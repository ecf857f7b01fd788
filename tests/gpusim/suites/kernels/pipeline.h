/* What pipeline.cu and the suite that launches it agree on. */
#ifndef GPUSIM_PIPELINE_H
#define GPUSIM_PIPELINE_H

enum { TILE_M = 128, TILE_N = 64, TILE_K = 64, STAGES = 2, PIPELINE_THREADS = 384 };
enum { PIPELINE_SHARED_BYTES = 68 << 10 };

typedef enum pipeline_bug {
    NO_BUG,
    NO_BARRIER_AFTER_INIT,
    NO_FENCE_AFTER_INIT,
    SKIPS_FULL_WAIT,
    SKIPS_EMPTY_WAIT,
    TRIES_ONLY_ONCE,
    RELEASES_BEFORE_WGMMA_WAIT,
    EXPECTS_TOO_MANY_BYTES,
    NEVER_RELEASES,
    NO_FENCE_AFTER_GATHER,
    NO_WGMMA_FENCE,
    SCALES_AFTER_WGMMA_FENCE,
    READS_SUMS_IN_FLIGHT,
    NO_FENCE_BEFORE_STORE,
    NO_BARRIER_BEFORE_STORE,
    REUSES_STAGING_TOO_SOON,
    EXITS_BEFORE_STORE_WAIT,
    TAKES_TOO_MANY_REGISTERS,
    STORES_OVERLAP,
} pipeline_bug;

/* c = a * transpose(b), in bf16. The maps are of a and c; b has TILE_N rows. */
typedef struct pipeline_args {
    CUtensorMap a;
    CUtensorMap c;
    unsigned long long b;
    unsigned long long gave_up; /* The address of a flag that a wait sets after two seconds. */
    int tiles;
    int steps;
    pipeline_bug bug;
} pipeline_args;

#endif
