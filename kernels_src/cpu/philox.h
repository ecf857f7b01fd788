/* The counter-based generator Philox4x32-10, with a counter in each lane. */
#ifndef WEFT_KERNELS_CPU_PHILOX_H
#define WEFT_KERNELS_CPU_PHILOX_H

#include "kernels_src/cpu/vector.h"

enum { PHILOX_WORDS = 4, PHILOX_ROUNDS = 10 };

/* Replaces the counters' words by random ones. Meanwhile each is the low half of 64 bits, which is
 * where a widening multiplication reads it, so no round shuffles lanes. */
static inline void philox(uvec words[PHILOX_WORDS], uint64_t seed) {
    bits64 state[PHILOX_WORDS];
    UNROLL (i, PHILOX_WORDS)
        state[i] = __builtin_convertvector(words[i], bits64);
    uint64_t low_key = seed, high_key = seed >> 32;
    UNROLL (round, PHILOX_ROUNDS) {
        bits64 a = (state[0] & UINT32_MAX) * 0xD2511F53U, b = (state[2] & UINT32_MAX) * 0xCD9E8D57U;
        state[0] = b >> 32 ^ state[1] ^ low_key;
        state[1] = b;
        state[2] = a >> 32 ^ state[3] ^ high_key;
        state[3] = a;
        low_key += 0x9E3779B9U;
        high_key += 0xBB67AE85U;
    }
    UNROLL (i, PHILOX_WORDS)
        words[i] = __builtin_convertvector(state[i], uvec);
}

#endif
