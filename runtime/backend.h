/* What the executor needs from a kind of device, and from the transport between ranks.
 *
 * Each back end defines the opaque structs' contents behind a cast. Any thread may call; calls on
 * one queue never overlap, but alloc, release, write and load may run on several threads at once.
 */
#ifndef WEFT_RUNTIME_BACKEND_H
#define WEFT_RUNTIME_BACKEND_H

#include "codegen/compiler.h"

typedef struct weft_device weft_device;
typedef struct weft_queue weft_queue;
typedef struct weft_kernel weft_kernel;
typedef struct weft_group weft_group;
struct weft_context;

typedef uint64_t weft_address;

typedef enum weft_direction { WEFT_TO_DEVICE, WEFT_TO_HOST, WEFT_ON_DEVICE } weft_direction;

typedef struct weft_device_options {
    int ordinal;
    int threads;         /* For the CPU. */
    bool oversubscribed; /* All ranks' threads outnumber the cores, so waiting must not spin. */
} weft_device_options;

/* Runs tasks of host code on a queue's threads, and waits. */
typedef void weft_host_task(const void *args, int64_t task, int64_t tasks, void *workspace);
typedef weft_status weft_share_out(weft_queue *queue, weft_host_task *task, const void *args,
                                   int64_t tasks);

/* One rank's call of a collective. */
typedef struct weft_meeting {
    weft_group *group;
    int rank;
    weft_queue *queue;
    const char *collective, *node; /* For errors: the operator, and the node's label. */
    double timeout_seconds;        /* How long this call may wait for a peer. */
    bool
        background; /* The caller is a transfer thread, so waiting must not spin against compute. */
    weft_share_out *share_out; /* Null unless the queue has threads that are free to help. */
} weft_meeting;

/* A transport. All ranks make the same calls in the same order, with the same sizes, which are
 * never 0. A rank's calls never overlap, but may come from two threads or be for two queues. They
 * are ordered on their queue like kernels, so in host memory they have ended when they return. */
typedef struct weft_collectives {
    bool shares_memory; /* Ranks read each other's memory; see weft_transfer. */
    weft_status (*open)(struct weft_context *context, weft_group **out);
    void (*close)(weft_group *group);
    /* `to` receives `bytes` from each rank, in rank order. */
    weft_status (*all_gather)(const weft_meeting *meeting, weft_address to, weft_address from,
                              int64_t bytes);
    /* Trades the transfer's sends and receives, all at once; there may be none. A message lies at
     * `slots[slot] + offset`. With `shares_memory`, it runs the unpacks instead. */
    weft_status (*exchange)(const weft_meeting *meeting, const weft_transfer *transfer,
                            const weft_address *slots);
    /* Optional. Like the back end's finish, but it notices a failed peer. */
    weft_status (*finish)(const weft_meeting *meeting);
    /* From any thread, at any time, perhaps repeatedly: every pending and later call fails soon
     * with WEFT_E_CANCELLED. The group is then only closed. */
    void (*abort)(weft_group *group);
} weft_collectives;

/* Work that was captured instead of done. The back end's own members follow these. */
typedef struct weft_capture {
    weft_queue *queue; /* Takes the work, with its side queue, until the capture ends. */
    void *staging;     /* Pinned. Captured copies may use no other host memory. */
} weft_capture;

/* Turns a run's launches, copies and collectives into one launch. */
typedef struct weft_capturer {
    /* Discard `*out` even after a failure. Until it ends the capture, this thread must neither
     * allocate, write, finish nor abort the group. */
    weft_status (*begin)(weft_device *device, int64_t staging_bytes, bool communicates,
                         weft_capture **out);
    /* Takes and returns the outcome of queueing the work. */
    weft_status (*end)(weft_capture *capture, weft_status outcome);
    /* One that communicates fails once the group that it was made with is aborted or closed. */
    weft_status (*replay)(weft_queue *queue, weft_capture *capture);
    void (*discard)(weft_capture *capture);
    /* Fails if the caller is capturing its stream, and leaves that capture intact. */
    weft_status (*refuse_foreign_capture)(weft_queue *queue);
} weft_capturer;

/* Tells a profiler what the calling thread is queueing. Ranges nest. */
typedef struct weft_ranges {
    void (*open)(const char *kind, const char *name);
    void (*close)(void);
} weft_ranges;

typedef struct weft_backend {
    const char *name;
    const weft_compiler *compiler; /* Null for the reference, which runs the operators' own code. */
    const weft_collectives *collectives;
    DLDeviceType
        memory; /* With kDLCPU, addresses are host pointers, and queued work ends at once. */
    /* What kernels may assume of a tensor's address, beyond its element size. The runtime's own
     * tensors are aligned to 256 bytes; a caller's that falls short is copied. */
    int alignment;

    /* For `weft doctor`: lines about what is here. WEFT_E_UNAVAILABLE says what is missing. */
    weft_status (*describe)(weft_text *out);
    /* Null if there is nothing to open; devices and queues are then null too. */
    weft_status (*open)(const weft_device_options *options, weft_device **out, weft_target *target);
    void (*close)(weft_device *device);

    /* `bytes` is never 0. The memory is aligned to 256 bytes and its contents are undefined. */
    weft_status (*alloc)(weft_device *device, int64_t bytes, weft_address *out);
    void (*release)(weft_device *device, weft_address memory, int64_t bytes);
    /* How much alloc could still give. Null if the memory is the host's. */
    weft_status (*free_bytes)(weft_device *device, int64_t *out);
    /* Copies from the host, and returns when the data is on the device. */
    weft_status (*write)(weft_device *device, weft_address to, const void *from, int64_t bytes);

    /* Kernels live until the device closes. The image is not needed afterwards. */
    weft_status (*load)(weft_device *device, const weft_bytes *image, weft_kernel **out);

    /* `stream` is the caller's own CUstream, or null. */
    weft_status (*open_queue)(weft_device *device, void *stream, weft_queue **out);
    void (*close_queue)(weft_queue *queue);
    /* Host memory is pageable, and stays untouched until finish. The block is not empty. */
    weft_status (*copy)(weft_queue *queue, weft_direction direction, weft_address to,
                        weft_address from, const weft_block *block);
    /* Only ever called on memory that alloc has just returned. */
    weft_status (*zero)(weft_queue *queue, weft_address memory, int64_t bytes);
    /* `args` is a copy of launch->args with its pointers filled in, for the call to use up. */
    weft_status (*launch)(weft_queue *queue, weft_kernel *kernel, const weft_launch *launch,
                          void *args);
    weft_share_out *share_out; /* Optional. */

    /* Blocks, and reports errors of queued work. */
    weft_status (*finish)(weft_queue *queue);

    /* Where work is asynchronous; else null. `side_queue` gives a second queue for transfers, which
     * closes with the first. `await` holds a queue back until another has reached its latest
     * `signal` of that index, without blocking the host. Indices count up from 0 in each run. */
    weft_status (*side_queue)(weft_queue *queue, weft_queue **out);
    weft_status (*signal)(weft_queue *queue, size_t index);
    weft_status (*await)(weft_queue *queue, weft_queue *other, size_t index);

    /* For traces, where work is asynchronous; else null. `mark` notes when the queue gets here;
     * indices count up from 0 in each run. After finish, `read_marks` gives weft_now_ns times. */
    weft_status (*mark)(weft_queue *queue, size_t index);
    weft_status (*read_marks)(weft_queue *queue, size_t count, int64_t *times);

    const weft_capturer *capturer; /* Optional. */
    /* Optional. Gives null while no profiler is attached. */
    const weft_ranges *(*ranges)(void);
} weft_backend;

extern const weft_backend weft_backend_reference, weft_backend_cpu, weft_backend_cuda;

#endif
