// What the kernels of y = epilogue(x w^T + bias) share. Each block leaves its tile of the product
// in shared memory, from where the epilogue makes coalesced accesses whatever the kernel's layout.
//
// Config: T, W and Out; tile_rows and tile_features; pairing; run, the results that a thread
// stores at once; the epilogue's Operands and formula; and x_transposed and w_transposed, which say
// that the depth is that operand's outer axis, and which only the GEMMs take.
#pragma once
#include "formula.cuh"

enum Pairing { unpaired, halves, interleaved };

template <class C> struct LinearBlock {
    const weft_cuda_linear_args &args;
    i64 first_row;
    int first_feature;
    int rows, features;       // How much of the tile lies inside the matrix.
    int part, first_k, depth; // This block's share of the depth.

    DEVICE explicit LinearBlock(const weft_cuda_linear_args &all) : args(all) {
        BandOrder tile(blockIdx.x, args.row_tiles, args.feature_tiles);
        first_row = i64(tile.inner) * C::tile_rows;
        first_feature = tile.outer * C::tile_features;
        rows = int(lesser<i64>(C::tile_rows, args.rows - first_row));
        features = lesser<int>(C::tile_features, args.features - first_feature);
        part = C::x_transposed ? blockIdx.y : 0;
        first_k = part * args.part_depth;
        depth = C::x_transposed ? lesser(args.part_depth, args.depth - first_k) : args.depth;
    }

    // A tile holds each gate beside its up channel, wherever the weights keep them.
    DEVICE int stored_feature(int feature) const {
        u32 index = first_feature + feature;
        return C::pairing == halves ? index / 2 + index % 2 * args.columns : index;
    }

    DEVICE const typename C::T *x_row(int row) const {
        return static_cast<const typename C::T *>(args.x) + (first_row + row) * args.depth;
    }

    DEVICE const typename C::W *w_row(int feature) const {
        return static_cast<const typename C::W *>(args.w) +
               i64(stored_feature(feature)) * args.depth;
    }

    // Where the tile's columns of a transposed operand start.
    DEVICE const typename C::T *x_corner() const {
        return static_cast<const typename C::T *>(args.x) + first_k * args.rows + first_row;
    }

    DEVICE const typename C::W *w_corner() const {
        return static_cast<const typename C::W *>(args.w) + i64(first_k) * args.features +
               first_feature;
    }

    // Applies the bias and the epilogue to the finished tile, and stores the results.
    DEVICE void finish(float *tile, int pitch) const {
        using Extras = typename C::template Operands<C::run>;
        constexpr int per_result = C::pairing == unpaired ? 1 : 2, span = C::run * per_result;
        constexpr int lanes = C::tile_features / span, pass_rows = C::threads / lanes;
        constexpr int passes = C::tile_rows / pass_rows;
        // The extras of several rows are loaded together, which hides most of their latency.
        constexpr int batch = Extras::size == 0 || passes < 4 ? 1 : passes < 32 ? 4 : 8;

        __syncthreads();
        const int feature = threadIdx.x % lanes * span;
        if (feature >= features)
            return;
        const int column = (first_feature + feature) / per_result;
        float bias[span] = {};
        if (auto *biases = static_cast<const typename C::T *>(args.bias)) {
            UNROLL for (int i = 0; i < span; i++) {
                bias[i] = load_one(biases + stored_feature(feature + i));
            }
        }

        NO_UNROLL for (int first = threadIdx.x / lanes; first < rows; first += batch * pass_rows) {
            Extras extras[batch];
            UNROLL for (int b = 0; b < batch; b++) {
                i64 offsets[Extras::size + 1],
                    row = first_row + lesser(first + b * pass_rows, rows - 1);
                UNROLL for (int k = 0; k < Extras::size; k++) {
                    offsets[k] = row * args.extra_row_strides[k];
                }
                extras[b].load(args.extras, offsets, column);
            }
            UNROLL for (int b = 0; b < batch; b++) {
                const int row = first + b * pass_rows;
                if (row >= rows)
                    break;
                const Floats<span> products = floats_at<span>(tile + row * pitch + feature);
                float results[C::run];
                UNROLL for (int i = 0; i < C::run; i++) {
                    float values[2 + Extras::size] = {};
                    UNROLL for (int k = 0; k < per_result; k++) {
                        values[k] = products.at[i * per_result + k] + bias[i * per_result + k];
                    }
                    extras[b].get(values + 2, i);
                    results[i] = C::formula(values);
                }
                auto *y = static_cast<typename C::Out *>(args.y);
                store(y + (part * args.rows + first_row + row) * args.columns + column, results);
            }
        }
    }
};
