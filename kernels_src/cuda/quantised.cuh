// Quantised weights, laid out as base/quantised.h says. They take the place of an element type:
// their pointers and packs work like any other's, and widen in registers.
#pragma once
#include "pack.cuh"

template <int bits, int block> struct Quantised;
using mxfp4 = Quantised<4, 32>;
using fp8b16 = Quantised<8, 16>;
using fp8b32 = Quantised<8, 32>;
using fp8b64 = Quantised<8, 64>;
using fp8b128 = Quantised<8, 128>;

template <class T> constexpr bool is_quantised = false;
template <int bits, int block> constexpr bool is_quantised<Quantised<bits, block>> = true;

struct QuantisedPitch {
    i64 code_bytes, scales;
};

DEVICE QuantisedPitch operator*(i64 rows, QuantisedPitch pitch) {
    return {rows * pitch.code_bytes, rows * pitch.scales};
}

template <int scale_bytes> struct QuantisedPointer {
    const u8 *codes, *scales; // Of the row.
    u32 column;

    QuantisedPointer() = default;
    DEVICE QuantisedPointer(decltype(nullptr)) : codes(nullptr), scales(nullptr), column(0) {}
    DEVICE QuantisedPointer(const void *row_codes, const void *row_scales, u32 at = 0)
        : codes(static_cast<const u8 *>(row_codes)), scales(static_cast<const u8 *>(row_scales)),
          column(at) {}

    DEVICE explicit operator bool() const {
        return codes;
    }
    DEVICE QuantisedPointer operator+(i64 columns) const {
        return {codes, scales, column + u32(columns)};
    }
    DEVICE QuantisedPointer operator+(QuantisedPitch rows) const {
        return {codes + rows.code_bytes, scales + rows.scales * scale_bytes, column};
    }
};

template <int bits, int block> struct Addressing<Quantised<bits, block>> {
    using Pointer = QuantisedPointer<bits == 4 ? 1 : 4>;
    using Pitch = QuantisedPitch;
};

// Byte i of the result is the byte of `low` and `high` that nibble i of `selector` numbers.
DEVICE u32 pick_bytes(u32 low, u32 high, u32 selector) {
    u32 picked;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(picked) : "r"(low), "r"(high), "r"(selector));
    return picked;
}

// Eight MXFP4 codes times a bf16 scale, exactly. The codes look up their own bytes.
DEVICE Pack<bf16, 8> widen_nibbles(u32 codes, u32 scale) {
    const u32 magnitudes = codes & 0x77777777, scales = scale * 0x10001;
    Pack<bf16, 8> values;
    UNROLL for (int half = 0; half < 2; half++) {
        const u32 four = magnitudes >> 16 * half;
        const u32 signs = pick_bytes(codes << 4, codes, half ? 0x7362 : 0x5140) & 0x80808080;
        const u32 high = pick_bytes(0x3f3f3f00, 0x40404040, four) | signs;
        const u32 low = pick_bytes(0xc0800000, 0xc0804000, four);
        UNROLL for (int i = 0; i < 2; i++) {
            // sm_80 has no other bf16 product. Adding -0 changes nothing.
            asm("fma.rn.bf16x2 %0, %1, %2, %3;"
                : "=r"(values.words[2 * half + i])
                : "r"(pick_bytes(low, high, i ? 0x7362 : 0x5140)), "r"(scales), "r"(0x80008000));
        }
    }
    return values;
}

// A run that shares one scale. Its column is a multiple of `count`.
template <int bits, int block, int count> struct Pack<Quantised<bits, block>, count> {
    static_assert(count <= block);
    using Pointer = PointerTo<Quantised<bits, block>>;
    using Codes = Pack<u8, ceil_div(count *bits, 8)>;
    Codes codes;
    u32 scale; // As stored.

    static DEVICE Pack with_scale(Codes codes, Pointer from) {
        if constexpr (count * bits < 8)
            codes.words[0] >>= from.column % 2 * 4;
        if constexpr (bits == 4)
            return {codes, __ldg(from.scales + from.column / block)};
        else
            return {codes, __ldg(reinterpret_cast<const u32 *>(from.scales) + from.column / block)};
    }

    static DEVICE Pack load(Pointer from) {
        return with_scale(Codes::load(from.codes + from.column / (8 / bits)), from);
    }

    static DEVICE Pack stream(Pointer from) {
        return with_scale(Codes::stream(from.codes + from.column / (8 / bits)), from);
    }

    // The power of two as a bf16, in which the least is subnormal.
    DEVICE u32 power() const {
        return greater(scale << 7, 0x40u);
    }

    // Codes are placed in a wider float, so that subnormals come out right too, and a factor makes
    // up for its larger exponent bias.
    DEVICE float operator[](int i) const {
        if constexpr (bits == 4) {
            const u32 placed = int(codes.words[i / 8] << (28 - i % 8 * 4)) >> 6 & 0x81c00000;
            return __uint_as_float(placed) * 0x1p126f * widen<bf16>(power());
        } else {
#if __CUDA_ARCH__ >= 890
            constexpr float factor = 1;
            u32 pair;
            asm("cvt.rn.f16x2.e4m3x2 %0, %1;"
                : "=r"(pair)
                : "h"(u16(codes.words[i / 4] >> i / 2 % 2 * 16)));
#else
            constexpr float factor = 256;
            const u32 spread = pick_bytes(codes.words[i / 4], 0, i / 2 % 2 ? 0x3424 : 0x1404);
            const u32 pair = (spread & 0x80008000) | (spread >> 1 & 0x3f803f80);
#endif
            return widen<f16>(pair >> i % 2 * 16) * (__uint_as_float(scale) * factor);
        }
    }

    template <class As> DEVICE Pack<As, 8> chunk(int index) const {
        if constexpr (bits == 4 && is_same<As, bf16>) {
            return widen_nibbles(codes.words[index], power());
        } else {
            float values[8];
            UNROLL for (int i = 0; i < 8; i++) {
                values[i] = (*this)[8 * index + i];
            }
            return Pack<As, 8>::of(values);
        }
    }
};
