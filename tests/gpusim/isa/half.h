/* Registers that hold one or two f16 or bf16 values. */
#ifndef GPUSIM_HALF_H
#define GPUSIM_HALF_H

#include "isa/lanes.h"

#include <float.h>

static inline bool sim_is_bfloat(sim_type type) {
    return type == SIM_BF16 || type == SIM_BF16X2;
}

/* Widens the half that starts at bit `shift` of each lane's word. */
static inline void sim_widen_halves(f32 *restrict to, const u32 *restrict words, int shift,
                                    bool bfloat) {
    if (bfloat) {
        SIM_EVERY_LANE (lane)
            to[lane] = sim_bf16_float(words[lane] >> shift);
    } else {
        SIM_EVERY_LANE (lane)
            to[lane] = sim_f16_float(words[lane] >> shift);
    }
}

/* Rounds to nearest even, and ors the result in at bit `shift`. */
static inline void sim_narrow_halves(u32 *restrict words, const f32 *restrict from, int shift,
                                     bool bfloat) {
    if (bfloat) {
        SIM_EVERY_LANE (lane)
            words[lane] |= sim_float_bf16(from[lane]) << shift;
    } else {
        SIM_EVERY_LANE (lane)
            words[lane] |= sim_float_f16(from[lane]) << shift;
    }
}

/* The smallest magnitude that survives the instruction's .ftz, if it has one. */
static inline f32 sim_half_flush_limit(const sim_insn *insn) {
    if (!(insn->flags & SIM_FTZ))
        return 0;
    return sim_is_bfloat(insn->type) ? FLT_MIN : 0x1p-14f;
}

#endif
