/* Moves the data of a transfer. A chunk is `count` elements. */
#include "nccl/world.h"

/* Who has a buffer on one side of a transfer, and whether it holds a chunk for every rank. */
typedef struct buffer_shape {
    enum { NOBODY, ROOT, EVERYBODY } holder;
    bool per_rank;
} buffer_shape;

static const struct {
    buffer_shape source;
    buffer_shape destination;
} shapes[] = {
    [SIM_ALL_REDUCE] = {{EVERYBODY, false}, {EVERYBODY, false}},
    [SIM_REDUCE] = {{EVERYBODY, false}, {ROOT, false}},
    [SIM_REDUCE_SCATTER] = {{EVERYBODY, true}, {EVERYBODY, false}},
    [SIM_BROADCAST] = {{ROOT, false}, {EVERYBODY, false}},
    [SIM_ALL_GATHER] = {{EVERYBODY, false}, {EVERYBODY, true}},
    [SIM_GATHER] = {{EVERYBODY, false}, {ROOT, true}},
    [SIM_SCATTER] = {{ROOT, true}, {EVERYBODY, false}},
    [SIM_ALL_TO_ALL] = {{EVERYBODY, true}, {EVERYBODY, true}},
    [SIM_SEND] = {{EVERYBODY, false}, {NOBODY, false}},
    [SIM_RECEIVE] = {{NOBODY, false}, {EVERYBODY, false}},
};

size_t sim_element_bytes(ncclDataType_t type) {
    static const uint8_t bytes[ncclNumTypes] = {
        [ncclInt8] = 1,    [ncclUint8] = 1,    [ncclInt32] = 4,      [ncclUint32] = 4,
        [ncclInt64] = 8,   [ncclUint64] = 8,   [ncclFloat16] = 2,    [ncclFloat32] = 4,
        [ncclFloat64] = 8, [ncclBfloat16] = 2, [ncclFloat8e4m3] = 1, [ncclFloat8e5m2] = 1};
    return bytes[type];
}

static size_t buffer_bytes(const sim_transfer *transfer, buffer_shape shape) {
    if (shape.holder == NOBODY || (shape.holder == ROOT && transfer->peer != transfer->comm->rank))
        return 0;
    size_t chunks = shape.per_rank ? (size_t)transfer->comm->world->size : 1;
    return chunks * transfer->count * sim_element_bytes(transfer->type);
}

size_t sim_source_bytes(const sim_transfer *transfer) {
    return buffer_bytes(transfer, shapes[transfer->kind].source);
}

size_t sim_destination_bytes(const sim_transfer *transfer) {
    return buffer_bytes(transfer, shapes[transfer->kind].destination);
}

typedef struct buffers {
    uint8_t *source; /* Null on a side that the rank does not have. */
    uint8_t *destination;
} buffers;

static bool resolve(const sim_transfer *transfer, buffers *out) {
    if (transfer->comm->is_shadow) { /* Its own process fills in its destination. */
        *out = (buffers){transfer->shadow_source};
        return true;
    }
    sim_text why = {.length = 0};
    int device = transfer->comm->device;
    size_t read = sim_source_bytes(transfer);
    size_t written = sim_destination_bytes(transfer);
    out->source = read ? sim_device_bytes((uintptr_t)transfer->source, read, device, &why) : NULL;
    out->destination =
        written ? sim_device_bytes((uintptr_t)transfer->destination, written, device, &why) : NULL;
    if (why.length > 0)
        sim_report(CUDA_ERROR_ILLEGAL_ADDRESS, "NCCL rank %d: %s", transfer->comm->rank, why.chars);
    return why.length == 0;
}

const uint8_t *sim_find_source(const sim_transfer *transfer) {
    buffers own;
    return resolve(transfer, &own) ? own.source : NULL;
}

static void count_sent(ncclComm_t from, ncclComm_t to, size_t bytes) {
    sim_counters(from->device)->bytes_sent += from != to ? bytes : 0;
}

bool sim_run_send(const sim_transfer *send, const sim_transfer *receive) {
    buffers from;
    buffers to;
    if (!resolve(send, &from) || !resolve(receive, &to))
        return false;
    if (from.source && to.destination)
        memmove(to.destination, from.source, sim_source_bytes(send));
    count_sent(send->comm, receive->comm, sim_source_bytes(send));
    return true;
}

static void copy_chunks(const sim_world *world, const sim_transfer *call, const buffers *ranks) {
    size_t chunk = call->count * sim_element_bytes(call->type);
    size_t source_stride = shapes[call->kind].source.per_rank ? chunk : 0;
    size_t destination_stride = shapes[call->kind].destination.per_rank ? chunk : 0;
    for (int from = 0; from < world->size; from++) {
        for (int to = 0; ranks[from].source && to < world->size; to++) {
            if (!ranks[to].destination)
                continue;
            memmove(ranks[to].destination + (size_t)from * destination_stride,
                    ranks[from].source + (size_t)to * source_stride, chunk);
            count_sent(world->ranks[from], world->ranks[to], chunk);
        }
    }
}

/* Every rank gets the same result, from an order of terms that changes from call to call. */
static void reduce_chunks(sim_world *world, const sim_transfer *call, const buffers *ranks) {
    const uint8_t *terms[SIM_MAX_RANKS] = {0};
    uint64_t random = sim_seed() << 32 ^ world->reductions++;
    size_t size = (size_t)world->size;
    for (size_t rank = 0; rank < size; rank++) {
        size_t place = sim_random(&random) % (rank + 1);
        terms[rank] = terms[place];
        terms[place] = ranks[rank].source;
    }
    size_t bytes = sim_source_bytes(call);
    size_t chunk = call->count * sim_element_bytes(call->type);
    uint8_t *result = sim_alloc(bytes);
    sim_reduce(result, terms, world->size, bytes / sim_element_bytes(call->type), call->type,
               call->operation);
    /* What a ring would send. */
    size_t shared_out = (call->kind == SIM_ALL_REDUCE ? 2 : 1) * bytes * (size - 1) / size;
    for (size_t rank = 0; rank < size; rank++) {
        if (ranks[rank].destination)
            memcpy(ranks[rank].destination, result + (bytes > chunk ? rank * chunk : 0), chunk);
        size_t to_root = ranks[rank].destination ? 0 : bytes;
        sim_counters(world->ranks[rank]->device)->bytes_sent +=
            call->kind == SIM_REDUCE ? to_root : shared_out;
    }
    free(result);
}

bool sim_run_collective(sim_world *world, sim_transfer *const *by_rank) {
    buffers ranks[SIM_MAX_RANKS] = {0};
    for (int rank = 0; rank < world->size; rank++) {
        if (!resolve(by_rank[rank], &ranks[rank]))
            return false;
    }
    if (by_rank[0]->kind <= SIM_REDUCE_SCATTER)
        reduce_chunks(world, by_rank[0], ranks);
    else
        copy_chunks(world, by_rank[0], ranks);
    return true;
}
