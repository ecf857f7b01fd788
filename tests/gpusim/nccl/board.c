#include "nccl/board.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct letter {
    atomic_bool full;
    sim_transfer transfer; /* Its pointers mean nothing to the reader. */
} letter;

typedef struct seat {
    atomic_int process; /* Zero until the rank has joined. */
    int device, size;
    atomic_bool uses_collectives;
    _Atomic uint64_t sends_to, receives_from;
    letter letters[SIM_MAX_RANKS][2];
} seat;

/* The data of the letters follows the seats, far apart in a sparse file. */
enum { SEATS_BYTES = SIM_MAX_RANKS * sizeof(seat), SLOT_BITS = 36 };

struct sim_board {
    seat *seats;
    int file;
    int original; /* The descriptor that others open, in the process that made it; else -1. */
};

int sim_board_create(void) {
    int file = memfd_create("gpusim-nccl", MFD_CLOEXEC);
    if (file < 0 || ftruncate(file, SEATS_BYTES) == 0)
        return file;
    close(file);
    return -1;
}

sim_board *sim_board_open(int process, int descriptor) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", process, descriptor);
    bool is_own = process == getpid();
    int file = is_own ? fcntl(descriptor, F_DUPFD_CLOEXEC, 0) : open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return NULL;
    seat *seats = mmap(NULL, SEATS_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (seats == MAP_FAILED) {
        close(file);
        return NULL;
    }
    sim_board *board = sim_alloc(sizeof *board);
    *board = (sim_board){seats, file, is_own ? descriptor : -1};
    return board;
}

static void publish(const struct ncclComm *comm, seat *own) {
    own->uses_collectives = comm->uses_collectives;
    own->sends_to = comm->sends_to;
    own->receives_from = comm->receives_from;
    if (own->process)
        return;
    own->device = comm->device;
    own->size = comm->world->size;
    own->process = getpid();
}

static void add_shadow(sim_world *world, int rank, const seat *theirs) {
    if (sim_check_newcomer(world, theirs->size, rank, theirs->device) != ncclSuccess)
        world->error = ncclInvalidUsage;
    world->ranks[rank] = sim_alloc(sizeof(struct ncclComm));
    *world->ranks[rank] = (struct ncclComm){
        .world = world, .rank = rank, .device = theirs->device, .is_shadow = true};
    world->joined++;
    world->shadows++;
}

static void settle(sim_world *world) {
    sim_board *board = world->board;
    if (board->original >= 0)
        close(board->original);
    board->original = -1;
    if (world->shadows == 0) { /* The ranks are threads. */
        munmap(board->seats, SEATS_BYTES);
        close(board->file);
        free(board);
        world->board = NULL;
    } else if (world->shadows < world->size - 1 && world->error == ncclSuccess) {
        sim_nccl_refuse("ranks must be all in one process, or each in its own");
        world->error = ncclInvalidUsage;
    }
}

void sim_board_update(sim_world *world) {
    if (!world->board)
        return;
    for (int rank = 0; rank < world->size; rank++) {
        seat *s = &world->board->seats[rank];
        if (!world->ranks[rank] && s->process)
            add_shadow(world, rank, s);
        ncclComm_t comm = world->ranks[rank];
        if (comm && comm->is_shadow) {
            comm->uses_collectives = s->uses_collectives;
            comm->sends_to = s->sends_to;
            comm->receives_from = s->receives_from;
        } else if (comm) {
            publish(comm, s);
        }
    }
    if (world->shadows > 0 || world->joined < world->size)
        sim_expect_other_processes();
    if (world->joined == world->size)
        settle(world);
}

static letter *letter_in(sim_slot slot) {
    return &slot.world->board->seats[slot.from].letters[slot.to][slot.collective];
}

static void move_data(sim_slot slot, uint8_t *to, const uint8_t *from, size_t bytes) {
    int file = slot.world->board->file;
    off_t start = (off_t)(1 + (slot.from * SIM_MAX_RANKS + slot.to) * 2 + slot.collective)
                  << SLOT_BITS;
    for (size_t done = 0; done < bytes;) {
        ssize_t moved = to ? pread(file, to + done, bytes - done, start + (off_t)done)
                           : pwrite(file, from + done, bytes - done, start + (off_t)done);
        if (moved <= 0) {
            sim_report(CUDA_ERROR_LAUNCH_FAILED, "no memory for a transfer between processes");
            return;
        }
        done += (size_t)moved;
    }
}

bool sim_slot_is_full(sim_slot slot) {
    return letter_in(slot)->full;
}

void sim_slot_fill(sim_slot slot, const sim_transfer *transfer, const uint8_t *source) {
    move_data(slot, NULL, source, source ? sim_source_bytes(transfer) : 0);
    letter_in(slot)->transfer = *transfer;
    letter_in(slot)->full = true;
}

sim_transfer sim_slot_take(sim_slot slot) {
    sim_transfer transfer = letter_in(slot)->transfer;
    transfer.comm = slot.world->ranks[slot.from];
    size_t bytes = sim_source_bytes(&transfer);
    transfer.shadow_source = bytes ? sim_alloc(bytes) : NULL;
    move_data(slot, transfer.shadow_source, NULL, bytes);
    letter_in(slot)->full = false;
    return transfer;
}
