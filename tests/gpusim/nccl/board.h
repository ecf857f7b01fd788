/* What the processes of one world share: a file in memory, which they reach through the process
 * that made the id. Each process has one rank, and shadows of the others' communicators. */
#ifndef GPUSIM_BOARD_H
#define GPUSIM_BOARD_H

#include "nccl/world.h"

/* Returns the file's descriptor, or -1. */
int sim_board_create(void);
/* Null if that process has no such file. */
sim_board *sim_board_open(int process, int descriptor);

/* Publishes the state of this process's ranks, and brings the shadows up to date. */
void sim_board_update(sim_world *world);

/* From one rank to another there is room for one collective and one send. */
typedef struct sim_slot {
    sim_world *world;
    int from, to;
    bool collective;
} sim_slot;

bool sim_slot_is_full(sim_slot slot);
void sim_slot_fill(sim_slot slot, const sim_transfer *transfer, const uint8_t *source);
/* The sender's transfer, on its shadow. Free its `shadow_source`. */
sim_transfer sim_slot_take(sim_slot slot);

#endif
