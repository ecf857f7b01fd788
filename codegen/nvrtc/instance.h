/* One launch in the making. Its recipe is the source that instantiates a kernel of
 * kernels_src/cuda: an include, a struct of compile-time choices, and the entry point. */
#ifndef WEFT_CODEGEN_NVRTC_INSTANCE_H
#define WEFT_CODEGEN_NVRTC_INSTANCE_H

#include "codegen/compiler.h"
#include "kernels_src/cuda/attention_args.h"
#include "kernels_src/cuda/copy_args.h"
#include "kernels_src/cuda/hopper_args.h"

/* The block size of the kernels that have no tiles. */
enum { WEFT_NVRTC_THREADS = 256 };

typedef struct weft_instance {
    weft_cuda_hopper_head head; /* With `persists`. */
    int map_slots[WEFT_CUDA_MAPS];
    bool persists;

    const char *kernel; /* A literal: the function, and the file without its ".cuh". */
    int threads, shared_bytes;
    int resident; /* The blocks per multiprocessor that ptxas should leave registers for, or 0. */
    const void *args;
    size_t args_size;

    weft_text config;
    weft_pointer pointers[2 * WEFT_CUDA_MAX_PIECES];
    size_t pointer_count;
    weft_status refusal; /* The first size that was too large. */
} weft_instance;

/* `arguments` is the kernel's argument struct, which may change until the launch. */
#define WEFT_INSTANCE(name, arguments) \
    {.kernel = (name),                 \
     .threads = WEFT_NVRTC_THREADS,    \
     .args = &(arguments),             \
     .args_size = sizeof(arguments)}

/* These add a member to the kernel's Config. */
void weft_instance_int(weft_instance *instance, const char *name, int64_t value);
void weft_instance_type(weft_instance *instance, const char *name, weft_dtype dtype);

/* An operand of a formula, as `Operand` in formula.cuh. */
typedef struct weft_instance_operand {
    weft_dtype dtype;
    int step, phase;
    bool coherent;
} weft_instance_operand;

/* Adds the members `Operands` and `formula`. */
void weft_instance_formula(weft_instance *instance, const weft_expr *expr,
                           const weft_instance_operand *operands, int count);

/* Makes the pointer `field`, a member of the arguments, point `offset` bytes into a slot. */
void weft_instance_point(weft_instance *instance, void *field, int slot, int64_t offset);

static inline void weft_instance_input(weft_instance *instance, void *field, int port) {
    weft_instance_point(instance, field, WEFT_SLOT_IN + port, 0);
}

static inline void weft_instance_output(weft_instance *instance, void *field, int port) {
    weft_instance_point(instance, field, WEFT_SLOT_OUT + port, 0);
}

/* Points `indices`, a member of the arguments, at an input of i32 or i64. */
static inline void weft_instance_indices(weft_instance *instance, weft_cuda_indices *indices,
                                         const weft_call *call, int port) {
    indices->is_i64 = call->in[port].dtype == WEFT_I64;
    weft_instance_input(instance, &indices->data, port);
}

/* Whether rules may choose the kernels of sm_90a. */
bool weft_nvrtc_has_wgmma(const weft_target *target);

/* Makes the instance one of such a kernel. Its grid then lists jobs, which one block for each
 * multiprocessor works through. */
void weft_instance_persist(weft_instance *instance, const char *kernel);

/* Gives it a tensor map of what lies `offset` bytes into a slot. */
void weft_instance_map(weft_instance *instance, int index, int slot, int64_t offset,
                       const weft_cuda_tensor_map *map);

/* A size for a 32-bit argument, with room for a kernel to add a tile to it. One that is too large
 * fails the launch with a message about `what`. */
int weft_instance_size(weft_instance *instance, int64_t size, const char *what);

/* Appends the launch, and releases the instance. */
weft_status weft_instance_launch(weft_instance *instance, weft_lowering *lowering, int64_t grid_x,
                                 int64_t grid_y, int64_t grid_z);

/* The same, with at least `threads` threads in a row of blocks. */
weft_status weft_instance_launch_threads(weft_instance *instance, weft_lowering *lowering,
                                         int64_t threads);

/* The largest power of two, up to `most`, that divides `size`. For several sizes, pass their
 * bitwise or. */
int weft_nvrtc_run(int64_t size, int most);

/* How many elements fill the widest access. */
static inline int weft_nvrtc_full_run(weft_dtype dtype) {
    return 16 / (int)weft_dtype_size(dtype);
}

/* Asks for a 16-bit parameter of an f32 call as it is stored. Returns the dtype in memory. */
weft_dtype weft_nvrtc_keep_narrow(weft_lowering *lowering, int port);

#endif
