#include "machine/heap.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <unistd.h>

#define HEAP_BASE (UINT64_C(1) << 55)
/* Allocations are aligned to no more than the driver promises, and straddle a 4 GiB boundary so
 * that address arithmetic in 32 bits goes wrong at once. */
#define START_OFFSET ((UINT64_C(1) << 32) - 256)
#define LARGEST (UINT64_C(1) << 35)
#define POISON_FILE_BYTES (UINT64_C(8) << 20)
#define SPARSE_FROM (UINT64_C(128) << 20)

static sim_allocation table[SIM_HEAP_NUMBERS]; /* Pages of unused numbers are never touched. */
static uint64_t numbers_taken;
static uint64_t bytes_used[SIM_MAX_DEVICES];

static void *map_zeroes(uint64_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

static int poison_file(void) {
    static int file = -1;
    if (file >= 0)
        return file;
    int created = memfd_create("gpusim-poison", MFD_CLOEXEC);
    if (created < 0)
        return -1;
    void *poison = memset(sim_alloc(POISON_FILE_BYTES), SIM_POISON, POISON_FILE_BYTES);
    if (write(created, poison, POISON_FILE_BYTES) == (ssize_t)POISON_FILE_BYTES)
        file = created;
    else
        close(created);
    free(poison);
    return file;
}

/* Private views of one poisoned file: a page takes host memory only once it is written. */
static uint8_t *map_sparse(uint64_t bytes) {
    uint64_t mapped = sim_round_up(bytes, POISON_FILE_BYTES);
    uint8_t *memory = map_zeroes(mapped);
    for (uint64_t at = 0; memory && at < mapped; at += POISON_FILE_BYTES) {
        if (mmap(memory + at, POISON_FILE_BYTES, PROT_READ | PROT_WRITE,
                 MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, poison_file(), 0) == MAP_FAILED) {
            munmap(memory, mapped);
            return NULL;
        }
    }
    return memory;
}

static uint8_t *poisoned_memory(uint64_t bytes) {
    if (bytes >= SPARSE_FROM)
        return map_sparse(bytes);
    uint8_t *memory = aligned_alloc(64, sim_round_up(bytes, 64));
    return memory ? memset(memory, SIM_POISON, bytes) : NULL;
}

sim_allocation *sim_heap_alloc(int device, uint64_t bytes) {
    for (int tries = 0; bytes <= LARGEST && tries < SIM_HEAP_NUMBERS; tries++) {
        uint64_t number = numbers_taken++ % SIM_HEAP_NUMBERS;
        if (table[number].host)
            continue;
        uint8_t *host = poisoned_memory(bytes);
        if (!host)
            return NULL;
        uint64_t address = HEAP_BASE + (number << SIM_HEAP_NUMBER_SHIFT) + START_OFFSET;
        table[number] = (sim_allocation){address, bytes, host, device, false};
        bytes_used[device] += bytes;
        return &table[number];
    }
    return NULL;
}

void sim_heap_free(sim_allocation *allocation) {
    if (allocation->bytes >= SPARSE_FROM)
        munmap(allocation->host, sim_round_up(allocation->bytes, POISON_FILE_BYTES));
    else
        free(allocation->host);
    allocation->host = NULL;
    bytes_used[allocation->device] -= allocation->bytes;
}

void sim_heap_free_device(int device) {
    for (uint64_t number = 0; number < numbers_taken && number < SIM_HEAP_NUMBERS; number++) {
        if (table[number].host && table[number].device == device)
            sim_heap_free(&table[number]);
    }
}

uint64_t sim_heap_bytes_used(int device) {
    return bytes_used[device];
}

sim_allocation *sim_heap_find(uint64_t address) {
    uint64_t number = (address - HEAP_BASE) >> SIM_HEAP_NUMBER_SHIFT;
    return number < SIM_HEAP_NUMBERS && table[number].address ? &table[number] : NULL;
}

uint8_t *sim_heap_resolve(uint64_t address, uint64_t bytes, int device, sim_text *why) {
    const sim_allocation *allocation = sim_heap_find(address);
    uint64_t offset = allocation ? address - allocation->address : 0;
    if (!allocation)
        sim_text_add(why, "0x%" PRIx64 " is not a device address", address);
    else if (!allocation->host)
        sim_text_add(why, "0x%" PRIx64 " is in freed memory", address);
    else if (device >= 0 && allocation->device != device)
        sim_text_add(why, "0x%" PRIx64 " belongs to device %d, not device %d", address,
                     allocation->device, device);
    else if (offset > allocation->bytes || bytes > allocation->bytes - offset)
        sim_text_add(why,
                     "out of bounds: %" PRIu64 " bytes at offset %" PRId64
                     " of an allocation of %" PRIu64 " bytes",
                     bytes, (int64_t)offset, allocation->bytes);
    else
        return allocation->host + offset;
    return NULL;
}
