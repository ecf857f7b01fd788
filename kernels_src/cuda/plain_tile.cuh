// Products on the ordinary f32 units, for any dtype and depth. A block is 16x16 threads, and
// sums[i][j] belongs to row plain_row(i) and column plain_column(j).
#pragma once
#include "pack.cuh"

constexpr int plain_threads = 256, panel_depth = 32;

DEVICE int plain_row(int i) {
    return threadIdx.x / 16 + 16 * i;
}

DEVICE int plain_column(int j) {
    return threadIdx.x % 16 + 16 * j;
}

// Four consecutive elements of a row. Only in an `aligned` row can they be read at once.
template <class T, bool aligned> struct Quad {
    static constexpr int run = aligned ? 4 : 1;
    Pack<T, run> packs[4 / run];

    // Zeros stand in for a null row, and for what lies past its width.
    template <class Step = i64>
    DEVICE void load(PointerTo<T> row, int column, int width, Step step = 1) {
        UNROLL for (int i = 0; i < 4 / run; i++) {
            packs[i] = {};
            if (row && column + i < width)
                packs[i] = Pack<T, run>::load(row + (column + i) * step);
        }
    }

    DEVICE void spill(float *to) const {
        Floats<4> values;
        UNROLL for (int i = 0; i < 4; i++) {
            values.at[i] = packs[i / run][i % run];
        }
        floats_at<4>(to) = values;
    }
};

// The padding puts the same columns of eight rows in different banks.
template <int rows> struct alignas(16) Panel {
    float at[rows][panel_depth + 4];
};

// Brings a matrix into a panel, 32 columns at a time. They wait in registers while the block still
// works on the previous ones.
template <class T, int rows, bool aligned> struct PanelLoader {
    static constexpr int passes = ceil_div(rows, 32);
    PointerTo<T> sources[passes];
    Quad<T, aligned> held[passes];

    static DEVICE int row(int pass) {
        return threadIdx.x / 8 + 32 * pass;
    }
    static DEVICE int column() {
        return threadIdx.x % 8 * 4;
    }

    // `source_of` gives a row's address, or null for zeros.
    template <class SourceOf> DEVICE explicit PanelLoader(SourceOf source_of) {
        UNROLL for (int pass = 0; pass < passes; pass++) {
            sources[pass] = row(pass) < rows ? source_of(row(pass)) : nullptr;
        }
    }

    DEVICE void fetch(int first, int depth) {
        UNROLL for (int pass = 0; pass < passes; pass++) {
            held[pass].load(sources[pass], first + column(), depth);
        }
    }

    DEVICE void publish(Panel<rows> &panel) const {
        UNROLL for (int pass = 0; pass < passes; pass++) {
            if (rows % 32 == 0 || row(pass) < rows)
                held[pass].spill(&panel.at[row(pass)][column()]);
        }
    }
};

// The same for a matrix that is stored as its transpose. Lanes lie along the panel's rows, so that
// loads are coalesced at any alignment, and each thread gathers four columns at a time.
template <class T, int rows> struct TransposedPanelLoader {
    static constexpr int pass_columns = 4 * plain_threads / rows,
                         passes = panel_depth / pass_columns;
    PointerTo<T> source; // This thread's row, or null for zeros.
    PitchOf<T> pitch;
    Quad<T, false> held[passes];

    static DEVICE int row() {
        return threadIdx.x % rows;
    }
    static DEVICE int column(int pass) {
        return threadIdx.x / rows * 4 + pass * pass_columns;
    }

    DEVICE TransposedPanelLoader(PointerTo<T> corner, PitchOf<T> stored_width, int valid_rows)
        : source(row() < valid_rows ? corner + row() : nullptr), pitch(stored_width) {}

    DEVICE void fetch(int first, int depth) {
        UNROLL for (int pass = 0; pass < passes; pass++) {
            held[pass].load(source, first + column(pass), depth, pitch);
        }
    }

    DEVICE void publish(Panel<rows> &panel) const {
        UNROLL for (int pass = 0; pass < passes; pass++) {
            held[pass].spill(&panel.at[row()][column(pass)]);
        }
    }
};

template <int rows, int columns> struct PlainProduct {
    Panel<rows> left;
    Panel<columns> right;

    // Adds a b^T to the sums. The whole block calls it, on an object in shared memory.
    template <class A, class B>
    DEVICE void add_to(float (&sums)[rows / 16][columns / 16], A &a, B &b, int depth) {
        a.fetch(0, depth);
        b.fetch(0, depth);
        NO_UNROLL for (int first = 0; first < depth; first += panel_depth) {
            __syncthreads();
            a.publish(left);
            b.publish(right);
            __syncthreads();
            a.fetch(first + panel_depth, depth);
            b.fetch(first + panel_depth, depth);
            NO_UNROLL for (int k = 0; k < lesser(panel_depth, depth - first); k += 4) {
                add_four(sums, k);
            }
        }
    }

    DEVICE void add_four(float (&sums)[rows / 16][columns / 16], int k) {
        Floats<4> a[rows / 16];
        UNROLL for (int i = 0; i < rows / 16; i++) {
            a[i] = floats_at<4>(&left.at[plain_row(i)][k]);
        }
        UNROLL for (int j = 0; j < columns / 16; j++) {
            Floats<4> b = floats_at<4>(&right.at[plain_column(j)][k]);
            UNROLL for (int step = 0; step < 4; step++) {
                UNROLL for (int i = 0; i < rows / 16; i++) {
                    sums[i][j] = fmaf(a[i].at[step], b.at[step], sums[i][j]);
                }
            }
        }
    }
};
