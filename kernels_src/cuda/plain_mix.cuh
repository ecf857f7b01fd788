// Weighted sums of rows on the ordinary f32 units: the last product of plain attention, and those
// of its backward pass. blockIdx.z picks `width` of the channels.
#pragma once
#include "plain_tile.cuh"

// In shared memory.
template <int rows, int depth, int width> struct PlainMix {
    static constexpr int down = rows / 16, quads = width / 64;
    using Totals = float[down][quads][4];
    float weights[rows][depth + 16];
    float values[depth][width];

    // A thread holds four consecutive channels of every 64.
    static DEVICE int column(int quad) {
        return 64 * quad + threadIdx.x % 16 * 4;
    }
    static DEVICE int channel(int quad) {
        return blockIdx.z * width + column(quad);
    }

    // `source_of` gives the address of a row of `channels` values, or null for zeros.
    template <class T, bool aligned, class SourceOf>
    DEVICE void load_values(SourceOf source_of, int channels) {
        Quad<T, aligned> held[depth / 16][quads];
        UNROLL for (int j = 0; j < depth / 16; j++) {
            const T *row = source_of(plain_row(j));
            UNROLL for (int quad = 0; quad < quads; quad++) {
                held[j][quad].load(row, channel(quad), channels);
            }
        }
        UNROLL for (int j = 0; j < depth / 16; j++) {
            UNROLL for (int quad = 0; quad < quads; quad++) {
                held[j][quad].spill(&values[plain_row(j)][column(quad)]);
            }
        }
    }

    // The weights from `used` on are zero.
    DEVICE void add_to(Totals &totals, int used) {
        NO_UNROLL for (int first = 0; first < used; first += 4) {
            Floats<4> factors[down];
            UNROLL for (int i = 0; i < down; i++) {
                factors[i] = floats_at<4>(&weights[plain_row(i)][first]);
            }
            UNROLL for (int step = 0; step < 4 * quads; step++) {
                const int k = step / quads, quad = step % quads;
                const Floats<4> four = floats_at<4>(&values[first + k][column(quad)]);
                UNROLL for (int e = 0; e < 4 * down; e++) {
                    totals[e / 4][quad][e % 4] += factors[e / 4].at[k] * four.at[e % 4];
                }
            }
        }
    }

    static DEVICE void scale_row(float (&row)[quads][4], float factor) {
        UNROLL for (int e = 0; e < 4 * quads; e++) {
            row[e / 4][e % 4] *= factor;
        }
    }

    // Writes this thread's part of one row of the totals.
    template <bool aligned, class Out>
    static DEVICE void store_row(Out *to, const float (&row)[quads][4], int channels) {
        constexpr int run = aligned ? 4 : 1;
        UNROLL for (int e = 0; e < 4 * quads; e += run) {
            const int at = channel(e / 4) + e % 4;
            if (at < channels)
                Pack<Out, run>::of(&row[e / 4][e % 4]).store(to + at);
        }
    }
};
