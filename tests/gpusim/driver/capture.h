/* What stream capture records, for capture.c to fill in and graph.c to replay. */
#ifndef GPUSIM_CAPTURE_H
#define GPUSIM_CAPTURE_H

#include "driver/driver.h"

/* Each stream of a capture becomes a branch of the graph. The one that began it is branch 0. */
enum { SIM_MAX_BRANCHES = 32 };

/* Work that the driver runs, work that NCCL queues, a wait, or else only a place to wait for. */
typedef struct sim_node {
    uint32_t branch;
    void (*run)(void *data);
    const sim_captured_work *foreign;
    void *data;
    size_t bytes;
    bool waits;
    size_t awaited;                         /* An earlier node. */
    uint32_t work_before[SIM_MAX_BRANCHES]; /* How much of each branch's work it comes after. */
} sim_node;

/* Shared by a graph and its executables. */
typedef struct sim_recording {
    SIM_LIST(sim_node) nodes;
    uint32_t branches;
    uint32_t references;
} sim_recording;

void sim_release_recording(sim_recording *recording);
CUgraph sim_new_graph(sim_recording *recording, CUcontext context);

#endif
