/* From a node to kernel launches. A compiler needs no device, so plans can be made anywhere. */
#ifndef WEFT_CODEGEN_COMPILER_H
#define WEFT_CODEGEN_COMPILER_H

#include "base/arena.h"
#include "base/quantised.h"
#include "codegen/transfer.h"

/* Which kernels the rules may choose, from the likely fastest to the simplest. A rule that has
 * nothing of one kind takes the next, so several candidates may lower to the same launches. */
typedef enum weft_candidate {
    WEFT_NEWEST,      /* All that the card has, with the tiles that an estimate prefers. */
    WEFT_OTHER_TILES, /* The same kernels, with the estimate's second choice. */
    WEFT_PORTABLE,    /* The tensor cores as every card has them. */
    WEFT_PLAIN,       /* No tensor cores: what the others are checked against. */
} weft_candidate;

const char *weft_candidate_name(weft_candidate candidate);

typedef struct weft_target {
    char arch[32];    /* "host", or such as "sm_90a". */
    int processors;   /* Threads, or multiprocessors. */
    int shared_bytes; /* The most shared memory that a CUDA block can opt in to. */
    weft_candidate candidate;
    char card[96]; /* Of a device that is open: its model and its driver's version. */
} weft_target;

/* All that decides one kernel's code, in a form that only its compiler reads. Equal bytes are the
 * same kernel, so zero any padding. It holds widths, dtypes and features, never token counts. */
typedef struct weft_recipe {
    const char *name; /* For the trace and errors, such as "gemm". Must be a literal. */
    const void *data;
    size_t size;
    bool broken; /* Set by the runtime for WEFT_FAULT: give the real compiler something it rejects.
                  */
} weft_recipe;

/* The memory that a launch can point at. */
enum {
    WEFT_SLOT_IN = 0,                                     /* Plus the port. */
    WEFT_SLOT_OUT = WEFT_SLOT_IN + WEFT_MAX_INPUTS,       /* Plus the port. */
    WEFT_SLOT_SCRATCH = WEFT_SLOT_OUT + WEFT_MAX_OUTPUTS, /* Undefined when the node starts. */
    WEFT_SLOT_CONSTANT,
    WEFT_SLOT_FAULT, /* The node's weft_fault. */
    WEFT_SLOT_COUNT,
};

/* Before each launch, the slot's address is added to the 64-bit field at `field` in the arguments.
 * So the field holds a byte offset, usually 0. An absent port's address is 0, and so may be an
 * empty tensor's. */
typedef struct weft_pointer {
    uint16_t field, slot;
} weft_pointer;

#define WEFT_POINTER(type, member, slot) {(uint16_t)offsetof(type, member), (uint16_t)(slot)}

enum { WEFT_MAX_ARGS_BYTES = 4000 };

typedef struct weft_launch {
    weft_recipe recipe;
    int64_t grid[3];  /* Blocks, or tasks for the thread pool. A 0 in grid[0] drops the launch. */
    int block;        /* CUDA threads per block. */
    int shared_bytes; /* Dynamic shared memory. */
    int tensor_maps;  /* CUDA: how many of weft_cuda_tensor_map the arguments start with. */
    const void *args; /* The kernel's one argument struct. */
    size_t args_size;
    const weft_pointer *pointers;
    size_t pointer_count;
} weft_launch;

/* Copies a launch's arguments, with the addresses of the slots added to its pointers. */
void weft_launch_arguments(const weft_launch *launch, const uint64_t *slots, void *args);

/* How a kernel wants a parameter to lie in memory: row-major in a dtype, or in its quantised
 * storage. */
typedef weft_dtype weft_form;

typedef struct weft_lowering {
    const weft_call *call;
    const weft_target *target;
    /* One per input: the call's dtype, until a rule changes it. It may do so only for
     * parameters (call->storage), and should choose alike for all token counts, since each form is
     * another copy in memory. */
    weft_form forms[WEFT_MAX_INPUTS];
    int64_t scratch_bytes;
    weft_bytes constant; /* See weft_lowering_constant. */
    WEFT_ARRAY(weft_launch) launches;
    size_t early_launches; /* Of a collective: how many come before the transport's part. */
    weft_arena *arena;
    const struct weft_compiler *compiler; /* Set by weft_lower. */
} weft_lowering;

/* Appends a launch, with copies of all that it points at. A node's launches run in order. */
weft_status weft_lowering_launch(weft_lowering *lowering, const weft_launch *launch);

/* Copies read-only data for WEFT_SLOT_CONSTANT, once per node. */
weft_status weft_lowering_constant(weft_lowering *lowering, const void *data, size_t size);

/* Makes that data a rope's frequencies, as doubles, padded with zeros to a multiple. */
struct weft_rope;
weft_status weft_lowering_frequencies(weft_lowering *lowering, const struct weft_rope *rope,
                                      int64_t multiple);

/* If input `port` is a quantised parameter, asks for it as it is stored and gives its layout; else
 * the layout is all zero. A quantised parameter that no rule asks for in this way is widened. */
weft_quantised_layout weft_lowering_keep_quantised(weft_lowering *lowering, int port);

/* Rules never see a node whose outputs are all empty, but inputs can be: a rank without tokens
 * still owes its partial loss or maximum. Rules are cheap, since every plan runs them. */
typedef struct weft_lowering_rule {
    const weft_op *op;
    weft_status (*lower)(weft_lowering *lowering);
} weft_lowering_rule;

/* The rules for `linear_cross_entropy` and its split form, made of a compiler's other rules. */
weft_status weft_lower_linear_loss(weft_lowering *lowering);
weft_status weft_lower_linear_statistics(weft_lowering *lowering);
weft_status weft_lower_linear_class_gradient(weft_lowering *lowering);

typedef struct weft_compiler {
    /* Fills in a target from its name, with typical figures. */
    weft_status (*name_target)(const char *name, weft_target *out);

    /* Every operator with a formula comes here, and every one with pieces there. So do the moves
     * of an exchange, unless they are in host memory; a host's compiler sees only 2-D copies. */
    weft_status (*lower_map)(weft_lowering *lowering, const weft_map *map);
    weft_status (*lower_moves)(weft_lowering *lowering, const weft_move *moves, size_t count);
    const weft_lowering_rule *rules; /* All other operators; ends with a null op. */

    /* Appends all but the recipe that affects the code: versions, flags, the machine and a digest
     * of the sources. It keys the disk cache, and is called once per context. */
    weft_status (*fingerprint)(const weft_target *target, weft_text *out);
    /* Makes the image that a back end loads. Several threads call it at once. */
    weft_status (*compile)(const weft_target *target, const weft_recipe *recipe, weft_bytes *image);
} weft_compiler;

extern const weft_compiler weft_compiler_llvm, weft_compiler_nvrtc;

/* Lowers a call into `lowering`, whose call, target and arena are set. A null compiler lowers
 * nothing. The caller frees `launches.items`. */
weft_status weft_lower(const weft_compiler *compiler, weft_lowering *lowering);

/* The same for an exchange in a device's memory: the packs are the early launches. */
weft_status weft_lower_transfer(const weft_compiler *compiler, weft_lowering *lowering,
                                const weft_transfer *transfer);

#endif
