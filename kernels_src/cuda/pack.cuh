// Runs of consecutive elements, moved with the widest accesses that their size allows.
#pragma once
#include "base.cuh"

// The high byte of an f16.
struct f8e5m2 {
    u8 bits;
};

// Rounds two floats to a 16-bit type, the first into the low half.
template <class T> DEVICE u32 narrow_pair(float low, float high) {
    u32 pair;
    if constexpr (is_same<T, bf16>)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// The element in the low bits of `bits`.
template <class T> DEVICE float widen(u32 bits) {
    if constexpr (is_same<T, f32>) {
        return __uint_as_float(bits);
    } else if constexpr (is_same<T, bf16>) {
        return __uint_as_float(bits << 16);
    } else if constexpr (is_same<T, f16>) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(u16(bits)));
        return value;
    } else if constexpr (is_same<T, f8e5m2>) {
        return widen<f16>(bits << 8);
    } else {
        // Placed in an f16, whose exponent bias is 8 higher, subnormals come out right too.
        u32 magnitude = bits & 0x7f;
        u32 half = magnitude == 0x7f ? 0x7fff : (bits & 0x80) << 8 | magnitude << 7;
        return widen<f16>(half) * 256.0f;
    }
}

// `count` elements as they lie in memory: converting them late keeps several loads in flight.
// Their address is a multiple of their size, or of 16.
template <class T, int count> struct Pack {
    static constexpr int bytes = count * sizeof(T), per_word = 4 / sizeof(T);
    u32 words[ceil_div(bytes, 4)];

    // From global memory that the kernel does not write.
    static DEVICE Pack load(const T *from) {
        Pack pack;
        if constexpr (bytes == 1) {
            pack.words[0] = __ldg(reinterpret_cast<const u8 *>(from));
        } else if constexpr (bytes == 2) {
            pack.words[0] = __ldg(reinterpret_cast<const u16 *>(from));
        } else if constexpr (bytes == 4) {
            pack.words[0] = __ldg(reinterpret_cast<const u32 *>(from));
        } else if constexpr (bytes == 8) {
            uint2 two = __ldg(reinterpret_cast<const uint2 *>(from));
            pack = {two.x, two.y};
        } else {
            UNROLL for (int i = 0; i < bytes / 16; i++) {
                uint4 four = __ldg(reinterpret_cast<const uint4 *>(from) + i);
                pack.words[4 * i] = four.x;
                pack.words[4 * i + 1] = four.y;
                pack.words[4 * i + 2] = four.z;
                pack.words[4 * i + 3] = four.w;
            }
        }
        return pack;
    }

    // From memory that the kernel may go on to write.
    static DEVICE Pack load_coherent(const T *from) {
        static_assert(bytes == 2 || bytes == 4 || bytes == 8 || bytes == 16);
        if constexpr (bytes == 2) {
            return {*reinterpret_cast<const u16 *>(from)};
        } else if constexpr (bytes == 4) {
            return {*reinterpret_cast<const u32 *>(from)};
        } else if constexpr (bytes == 8) {
            const uint2 two = *reinterpret_cast<const uint2 *>(from);
            return {two.x, two.y};
        } else {
            const uint4 four = *reinterpret_cast<const uint4 *>(from);
            return {four.x, four.y, four.z, four.w};
        }
    }

    // For data that is read once, and so should not displace anything from the L1 cache.
    static DEVICE Pack stream(const T *from) {
        if constexpr (bytes == 16) {
            Pack pack;
            u32 *words = pack.words;
            asm volatile("ld.global.nc.L1::no_allocate.L2::128B.v4.u32 {%0, %1, %2, %3}, [%4];"
                         : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                         : "l"(__cvta_generic_to_global(from)));
            return pack;
        } else {
            return load(from);
        }
    }

    static DEVICE Pack of(const float *values) {
        Pack pack;
        UNROLL for (int i = 0; i < count; i += per_word) {
            if constexpr (is_same<T, f32>)
                pack.words[i] = __float_as_uint(values[i]);
            else
                pack.words[i / 2] = narrow_pair<T>(values[i], values[lesser(i + 1, count - 1)]);
        }
        return pack;
    }

    DEVICE float operator[](int i) const {
        return widen<T>(words[i / per_word] >> (i % per_word * 8 * sizeof(T)));
    }

    // Eight elements as the tensor cores take them.
    template <class As> DEVICE Pack<As, 8> chunk(int index) const {
        const u32 *four = words + 4 * index;
        return {four[0], four[1], four[2], four[3]};
    }

    DEVICE void store(T *to) const {
        if constexpr (bytes == 2) {
            *reinterpret_cast<u16 *>(to) = u16(words[0]);
        } else if constexpr (bytes == 4) {
            *reinterpret_cast<u32 *>(to) = words[0];
        } else if constexpr (bytes == 8) {
            *reinterpret_cast<uint2 *>(to) = {words[0], words[1]};
        } else {
            UNROLL for (int i = 0; i < bytes / 16; i++) {
                const u32 *four = words + 4 * i;
                reinterpret_cast<uint4 *>(to)[i] = {four[0], four[1], four[2], four[3]};
            }
        }
    }
};

// What locates an element of a matrix, and what leads from a row to the next. Quantised weights
// need more than an address.
template <class T> struct Addressing {
    using Pointer = const T *;
    using Pitch = i64;
};
template <class T> using PointerTo = typename Addressing<T>::Pointer;
template <class T> using PitchOf = typename Addressing<T>::Pitch;

template <class T> DEVICE float load_one(const T *from) {
    return Pack<T, 1>::load(from)[0];
}

template <class T, int count> DEVICE void store(T *to, const float (&values)[count]) {
    Pack<T, count>::of(values).store(to);
}

// Floats in shared memory, aligned to their size so that they move in one access.
template <int count> struct alignas(4 * count) Floats {
    float at[count];
};

template <int count> DEVICE Floats<count> &floats_at(float *first) {
    return *reinterpret_cast<Floats<count> *>(first);
}

// Calls `body` with a value of an unsigned type that has `bytes` bytes.
template <class Body> DEVICE void with_unit(int bytes, Body body) {
    if (bytes == 16)
        body(uint4{});
    else if (bytes == 8)
        body(uint2{});
    else if (bytes == 4)
        body(u32{});
    else if (bytes == 2)
        body(u16{});
    else
        body(u8{});
}
