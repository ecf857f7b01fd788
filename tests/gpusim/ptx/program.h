/* A PTX module after loading: each kernel is one flat array of decoded instructions, with its
 * calls inlined and its registers packed into slots. */
#ifndef GPUSIM_PROGRAM_H
#define GPUSIM_PROGRAM_H

#include "support/util.h"

#include <cuda.h>

enum { SIM_LANES = 32 };
#define SIM_ALL_LANES UINT32_MAX

/* Generic addresses: a window's base plus the address within its state space. Global addresses
 * are generic as they are. The shared window's low bits make a missing cvta fault. */
#define SIM_SHARED_WINDOW UINT64_C(0x0071000001000000)
#define SIM_LOCAL_WINDOW UINT64_C(0x0072000000000000)
#define SIM_PARAM_WINDOW UINT64_C(0x0073000000000000)
#define SIM_WINDOW_BYTES (UINT64_C(1) << 24)

/* Shared memory begins here, so a null address faults. */
enum { SIM_SHARED_START = 1024 };

typedef enum sim_space { SIM_GENERIC, SIM_GLOBAL, SIM_SHARED, SIM_LOCAL, SIM_PARAM } sim_space;

typedef enum sim_type {
    SIM_PRED,
    SIM_B8,
    SIM_B16,
    SIM_B32,
    SIM_B64,
    SIM_U8,
    SIM_U16,
    SIM_U32,
    SIM_U64,
    SIM_S8,
    SIM_S16,
    SIM_S32,
    SIM_S64,
    SIM_F16,
    SIM_F16X2,
    SIM_BF16,
    SIM_BF16X2,
    SIM_F32,
    SIM_F64,
    SIM_TF32,
    SIM_E4M3X2,
    SIM_E5M2X2,
    SIM_E4M3,
    SIM_E5M2,
    SIM_NO_TYPE,
} sim_type;

static const struct {
    const char *name;
    uint32_t bytes;
} sim_types[SIM_NO_TYPE + 1] = {
    [SIM_PRED] = {"pred", 0},     [SIM_B8] = {"b8", 1},         [SIM_B16] = {"b16", 2},
    [SIM_B32] = {"b32", 4},       [SIM_B64] = {"b64", 8},       [SIM_U8] = {"u8", 1},
    [SIM_U16] = {"u16", 2},       [SIM_U32] = {"u32", 4},       [SIM_U64] = {"u64", 8},
    [SIM_S8] = {"s8", 1},         [SIM_S16] = {"s16", 2},       [SIM_S32] = {"s32", 4},
    [SIM_S64] = {"s64", 8},       [SIM_F16] = {"f16", 2},       [SIM_F16X2] = {"f16x2", 4},
    [SIM_BF16] = {"bf16", 2},     [SIM_BF16X2] = {"bf16x2", 4}, [SIM_F32] = {"f32", 4},
    [SIM_F64] = {"f64", 8},       [SIM_TF32] = {"tf32", 4},     [SIM_E4M3X2] = {"e4m3x2", 2},
    [SIM_E5M2X2] = {"e5m2x2", 2}, [SIM_E4M3] = {"e4m3", 1},     [SIM_E5M2] = {"e5m2", 1},
};

static inline uint32_t sim_type_bytes(sim_type type) {
    return sim_types[type].bytes;
}

static inline bool sim_type_is_signed(sim_type type) {
    return type >= SIM_S8 && type <= SIM_S64;
}

/* What the warp scheduler does with an instruction. */
typedef enum sim_flow {
    SIM_PLAIN,
    SIM_BRANCH,         /* To instruction `offset`. */
    SIM_INDEXED_BRANCH, /* Through the table at `offset` in the kernel's `branch_tables`. */
    SIM_EXIT,
    SIM_COLLECTIVE, /* Runs once the lanes in op[SIM_MEMBERS] have all reached it. */
    SIM_WARP_SYNC,  /* The same, but the lanes may be at different instructions. */
    SIM_BARRIER,    /* Runs once all live lanes have reached it, and may block the warp. */
    SIM_WAIT,       /* May put its lanes to sleep, to try again later. */
    SIM_WARP_WAIT,  /* The same, once all live lanes have reached it. */
} sim_flow;

enum {
    SIM_FTZ = 1 << 0,
    SIM_SAT = 1 << 1,
    SIM_RELU = 1 << 2,
    SIM_KEEP_NAN = 1 << 3,
    SIM_ROUNDS = 1 << 4,      /* Only in a form: takes .rn, .rz, .rm or .rp. */
    SIM_NEGATED = 1 << 5,     /* The predicate operand was written with `!`. */
    SIM_WIDE_RESULT = 1 << 6, /* The destination register has 64 bits. */
    SIM_STRONG = 1 << 7,      /* A volatile, relaxed, acquire or release access. */
    SIM_TO_INTEGER = 1 << 8,  /* Rounds to a whole number. */
    SIM_SAT_FINITE = 1 << 9,
    SIM_UNALIGNED = 1 << 10,  /* A barrier that lanes may reach at different instructions. */
    SIM_PLAIN_MOVE = 1 << 11, /* A mov of 32 bits that ptxas may coalesce away. */
    SIM_READ_ONLY = 1 << 12,  /* ld.global.nc. */
};

/* Positions in `op` with a fixed meaning. */
enum { SIM_MEMBERS = 14, SIM_GUARD = 15, SIM_OPERANDS = 16 };

typedef struct sim_warp sim_warp;
typedef struct sim_insn sim_insn;

/* Executes an instruction for the lanes in `mask`, which is never empty. */
typedef void sim_handler(sim_warp *warp, const sim_insn *insn, uint32_t mask);

struct sim_insn {
    sim_handler *run;
    sim_handler *inner; /* What `run` wraps, if it only sets the rounding mode. */
    int64_t offset;
    uint16_t op[SIM_OPERANDS]; /* Register slots. Constants have slots too. */
    uint32_t guard_flip;       /* All ones for `@!p`. */
    uint32_t line;
    uint32_t long_operands; /* Where its operands from SIM_OPERANDS on are, in the kernel's list. */
    uint32_t touches;       /* The same, or zero. A wgmma has that index in `offset`. */
    uint16_t flags;
    uint8_t flow;
    uint8_t type;
    uint8_t source_type;
    uint8_t space;
    uint8_t count;   /* Elements of a vector. */
    uint8_t variant; /* A rounding, comparison or operation, as the handler defines. */
};

/* A slot is 32 words, one for each lane. A 64-bit register is two slots, the low words first.
 * A predicate is a lane mask in the first word of its slot. */
typedef enum sim_width { SIM_PREDICATE, SIM_NARROW, SIM_WIDE, SIM_WIDTHS } sim_width;

/* Where a slot's first value comes from. The three axes of a special register are adjacent. */
typedef enum sim_source {
    SIM_FROM_POISON,
    SIM_FROM_CONSTANT,
    SIM_FROM_DYNAMIC_SHARED, /* A constant added to the start of dynamic shared memory. */
    SIM_FROM_TID,
    SIM_FROM_NTID = SIM_FROM_TID + 3,
    SIM_FROM_NCTAID = SIM_FROM_NTID + 3,
    SIM_FROM_CTAID = SIM_FROM_NCTAID + 3,
    SIM_FROM_LANEID = SIM_FROM_CTAID + 3,
    SIM_FROM_WARPID,
    SIM_FROM_LANEMASK_EQ,
    SIM_FROM_LANEMASK_LT,
    SIM_FROM_LANEMASK_LE,
    SIM_FROM_LANEMASK_GT,
    SIM_FROM_LANEMASK_GE,
    SIM_FROM_DYNAMIC_SHARED_SIZE,
} sim_source;

typedef struct sim_preset {
    uint64_t value;
    uint16_t slot;
    uint8_t width;
    uint8_t source;
} sim_preset;

typedef struct sim_param {
    uint32_t offset;
    uint32_t bytes;
} sim_param;

/* An instruction's use of a register that wgmma uses too. A zeroed one ends each list. */
typedef struct sim_touch {
    uint32_t watch; /* Numbered from one. */
    bool writes;
} sim_touch;

typedef struct sim_module sim_module;

typedef struct sim_kernel {
    char *name;
    const sim_module *module;
    SIM_LIST(sim_insn) code;
    SIM_LIST(uint32_t) branch_tables; /* Each is its length and then its targets. */
    SIM_LIST(sim_preset) presets;
    SIM_LIST(sim_param) params;
    SIM_LIST(uint16_t) long_operands; /* The slots of wgmma's vectors. */
    SIM_LIST(sim_touch) touches;
    uint32_t watch_count;
    bool asynchronous; /* It uses wgmma, TMA or mbarriers. */
    uint32_t param_bytes;
    uint32_t slots;
    uint32_t local_bytes;
    uint32_t static_shared_bytes;
    uint32_t dynamic_shared_start;
    uint32_t max_threads;       /* From .maxntid; zero if absent, as are the next three. */
    uint32_t required_block[3]; /* From .reqntid. */
    uint32_t max_registers;     /* From .maxnreg. */
    uint32_t min_blocks;        /* From .minnctapersm. */
    uint32_t entry_registers;   /* Per thread, if the kernel uses setmaxnreg. */
} sim_kernel;

typedef struct sim_variable {
    char *name;
    uint64_t address;
} sim_variable;

struct sim_module {
    char *text;
    int target;           /* 80 for sm_80. */
    bool target_is_exact; /* As sm_90a is. */
    SIM_LIST(sim_kernel) kernels;
    SIM_LIST(sim_variable) variables;
};

/* Loading and releasing need the driver's lock, since variables live in device memory. */
CUresult sim_module_load(sim_module *module, const char *text, int device, int arch, sim_text *why);
void sim_module_release(sim_module *module);

/* Adds "PTX line N `its text`". */
void sim_module_quote(const sim_module *module, uint32_t line, sim_text *text);

#endif
