/* Writes the handler of an instruction that treats each lane alike. The loop covers all 32 lanes
 * whatever the mask, so it vectorises; its expression must be safe for any bits. */
#ifndef GPUSIM_LANES_H
#define GPUSIM_LANES_H

#include "machine/machine.h"
#include "ptx/decoder.h"
#include "support/formats.h"

typedef uint16_t u16;
typedef int16_t s16;
typedef uint32_t u32;
typedef int32_t s32;
typedef uint64_t u64;
typedef int64_t s64;
typedef float f32;
typedef double f64;

/* A register's bits above its width are undefined, so readers truncate. */
#define SIM_NARROW_INTEGER(type)                                      \
    static inline type get_##type(const u32 *words, int lane) {       \
        return (type)words[lane];                                     \
    }                                                                 \
    static inline void put_##type(u32 *words, int lane, type value) { \
        words[lane] = (u32)value;                                     \
    }

#define SIM_WIDE_INTEGER(type)                                           \
    static inline type get_##type(const u32 *words, int lane) {          \
        return (type)(words[lane] | (u64)words[SIM_LANES + lane] << 32); \
    }                                                                    \
    static inline void put_##type(u32 *words, int lane, type value) {    \
        words[lane] = (u32)value;                                        \
        words[SIM_LANES + lane] = (u32)((u64)value >> 32);               \
    }

SIM_NARROW_INTEGER(u16)
SIM_NARROW_INTEGER(s16)
SIM_NARROW_INTEGER(u32)
SIM_NARROW_INTEGER(s32)
SIM_WIDE_INTEGER(u64)
SIM_WIDE_INTEGER(s64)

static inline f32 get_f32(const u32 *words, int lane) {
    return sim_bits_float(words[lane]);
}

static inline void put_f32(u32 *words, int lane, f32 value) {
    words[lane] = sim_float_bits(value);
}

static inline f64 get_f64(const u32 *words, int lane) {
    return sim_bits_double(get_u64(words, lane));
}

static inline void put_f64(u32 *words, int lane, f64 value) {
    put_u64(words, lane, sim_double_bits(value));
}

/* Within an expression: the operand at `position`, read as `type`. */
#define OPERAND(position, type) get_##type(sim_operand(warp, insn, position), lane)

/* `expression` sees the first three sources as a, b and c. Unused ones compile to nothing. */
#define LANEWISE(name, result_type, source_type, expression)                 \
    static void name(sim_warp *warp, const sim_insn *insn, uint32_t mask) {  \
        _Alignas(64) u32 result[2 * SIM_LANES];                              \
        SIM_EVERY_LANE (lane) {                                              \
            __attribute__((unused)) source_type a = OPERAND(1, source_type); \
            __attribute__((unused)) source_type b = OPERAND(2, source_type); \
            __attribute__((unused)) source_type c = OPERAND(3, source_type); \
            put_##result_type(result, lane, (result_type)(expression));      \
        }                                                                    \
        sim_commit(warp, insn, 0, result, sizeof(result_type) == 8, mask);   \
    }

/* Also the conversion that drops high bits. */
sim_handler sim_move_32;

#endif
