/* What the files in isa/ use to turn a statement into instructions. Each of them lists its forms
 * in one table. A modifier or operand that a form leaves untaken refuses the module. */
#ifndef GPUSIM_DECODER_H
#define GPUSIM_DECODER_H

#include "ptx/parser.h"

enum { SIM_MAX_MODIFIERS = 16 };

typedef struct sim_decoder {
    sim_parser *parser;
    sim_insn *insn; /* The instruction being filled in. */
    sim_token opcode;
    sim_token modifiers[SIM_MAX_MODIFIERS]; /* Those not yet taken, types apart. */
    size_t modifier_count;
    sim_type types[SIM_MAX_MODIFIERS];
    size_t type_count;
    size_t types_taken;
    size_t long_operands;
    uint32_t guard;
    uint32_t guard_flip;
    bool guarded;
} sim_decoder;

#define SIM_T(name) (1u << SIM_##name)
#define SIM_INT16 (SIM_T(U16) | SIM_T(S16))
#define SIM_INT32 (SIM_T(U32) | SIM_T(S32))
#define SIM_INT64 (SIM_T(U64) | SIM_T(S64))
#define SIM_ANY8 (SIM_T(B8) | SIM_T(U8) | SIM_T(S8))
#define SIM_ANY16 (SIM_T(B16) | SIM_INT16)
#define SIM_ANY32 (SIM_T(B32) | SIM_INT32 | SIM_T(F32))
#define SIM_ANY64 (SIM_T(B64) | SIM_INT64 | SIM_T(F64))
#define SIM_HALVES (SIM_T(F16) | SIM_T(F16X2) | SIM_T(BF16) | SIM_T(BF16X2))
#define SIM_FP8 (SIM_T(E4M3) | SIM_T(E5M2))
#define SIM_UNTYPED SIM_T(NO_TYPE)

/* The first form that fits a statement decodes it. */
typedef struct sim_form {
    const char *name; /* The opcode and the modifiers that must be present: "mul.hi". */
    uint32_t types;   /* What the statement's first type may be. */
    /* One letter an operand, bound in order from op[0]; capitals are written. t: the statement's
     * type; w: twice as wide; u: 32 bits; p: a predicate; Q: a second predicate after `|`, if
     * there is one; m: a member mask, which makes the instruction a collective. */
    const char *operands;
    sim_handler *run;
    uint16_t options; /* The flags whose modifiers it may carry. */
    uint8_t variant;
    void (*decode)(sim_decoder *decoder); /* Takes whatever `operands` and `options` leave. */
} sim_form;

/* Each table ends with a zeroed form. */
extern const sim_form sim_async_copy_forms[], sim_atomic_forms[], sim_bit_forms[],
    sim_compare_forms[], sim_control_forms[], sim_convert_forms[], sim_float_forms[],
    sim_half_forms[], sim_integer_forms[], sim_memory_forms[], sim_move_forms[], sim_tensor_forms[],
    sim_warp_forms[], sim_mbarrier_forms[], sim_register_pool_forms[], sim_tma_forms[],
    sim_wgmma_forms[];

static inline sim_width sim_width_of(sim_type type) {
    if (type == SIM_PRED)
        return SIM_PREDICATE;
    return sim_type_bytes(type) == 8 ? SIM_WIDE : SIM_NARROW;
}

/* Modifiers. `names` is a list such as "rn rz rm rp"; the result indexes it, or is -1. */
bool sim_take_modifier(sim_decoder *decoder, const char *name);
int sim_take_choice(sim_decoder *decoder, const char *names);
int sim_require_choice(sim_decoder *decoder, const char *names);
sim_type sim_take_type(sim_decoder *decoder, uint32_t allowed);
sim_space sim_take_space(sim_decoder *decoder);
void sim_require_target(sim_decoder *decoder, int target);
/* Both mark the kernel as asynchronous. The first needs sm_90, and the second sm_90a. */
void sim_require_asynchrony(sim_decoder *decoder);
void sim_require_hopper(sim_decoder *decoder);
/* Makes the instruction a collective of all 32 lanes. */
void sim_gather_whole_warp(sim_decoder *decoder);
/* Makes the host round as insn->variant says while the handler runs. */
void sim_use_host_rounding(sim_decoder *decoder);

/* Operands, left to right. Each call also takes the comma that follows. */
bool sim_has_operand(const sim_decoder *decoder);
bool sim_next_is_predicate(const sim_decoder *decoder);
size_t sim_next_vector_length(const sim_decoder *decoder); /* Zero if it is not a vector. */
void sim_read(sim_decoder *decoder, int position, sim_type type);
void sim_write(sim_decoder *decoder, int position, sim_type type);
void sim_read_vector(sim_decoder *decoder, int position, size_t count, sim_type type);
void sim_write_vector(sim_decoder *decoder, int position, size_t count, sim_type type);
/* Vectors that op[] has no room for. The second kind is read and then written. */
void sim_read_long_vector(sim_decoder *decoder, size_t count);
void sim_update_long_vector(sim_decoder *decoder, size_t count);
uint32_t sim_read_count(sim_decoder *decoder);

typedef struct sim_address {
    uint32_t base; /* A register or a constant. */
    int64_t offset;
    bool is_variable;
    sim_symbol variable;
} sim_address;

/* Parses `[base + offset]` as an address in `space`. */
sim_address sim_take_address(sim_decoder *decoder, sim_space space);
/* Binds it at `position`, with insn->offset, as an address in insn->space. */
sim_address sim_read_address(sim_decoder *decoder, int position);

void sim_bind(sim_decoder *decoder, int position, uint32_t reg, bool writes);
void sim_bind_constant(sim_decoder *decoder, int position, sim_type type, uint64_t value);
/* Begins another instruction under the same guard, for a statement that needs several. */
void sim_emit(sim_decoder *decoder, sim_handler *run);
void sim_emit_final_exit(sim_parser *parser);

/* Inlines the callee. Returns false, having taken the operands, if that is __assertfail. */
bool sim_decode_call(sim_decoder *decoder);

#endif
