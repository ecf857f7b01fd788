// What the kernels of y = epilogue(x w^T + bias) share. Each block leaves its tile of the product
// in shared memory, from where the epilogue makes coalesced accesses whatever the kernel's layout.
//
// Config: T, W and Out; tile_rows and tile_features; pairing; run, the results that a thread
// stores at once; the epilogue's Operands and formula; and x_transposed and w_transposed, which say
// that the depth is that operand's outer axis, and which only the GEMMs take. For grouped products:
// grouping, and x_gathered and w_gathered, which say that the operand has a row for each token.
#pragma once
#include "formula.cuh"
#include "groups.cuh"
#include "quantised.cuh"

enum Pairing { unpaired, halves, interleaved };

struct LinearTile {
    i64 first_row;
    int first_feature;
    int rows, features;       // How much of the tile lies inside the matrix.
    int part, first_k, depth; // This block's share of the depth.
    int group;
};

template <class C> struct LinearBlock : LinearTile {
    using T = typename C::T;
    using W = typename C::W;
    // The features of one result, and those of a run of them.
    static constexpr int per_result = C::pairing == unpaired ? 1 : 2, span = C::run * per_result;
    const weft_cuda_linear_args &args;

    DEVICE LinearBlock(const weft_cuda_linear_args &all, const LinearTile &tile)
        : LinearTile(tile), args(all) {}

    template <class Job = OwnBlock>
    DEVICE explicit LinearBlock(const weft_cuda_linear_args &all, Job job = {}) : args(all) {
        BandOrder tile(job.x(), args.row_tiles, args.feature_tiles);
        first_row = i64(tile.inner) * C::tile_rows;
        first_feature = skipped_features() + tile.outer * C::tile_features;
        rows = int(lesser<i64>(C::tile_rows, args.rows - first_row));
        features = lesser<int>(C::tile_features, args.features - first_feature);
        part = C::x_transposed ? job.y() : 0;
        group = C::grouping == ungrouped ? 0 : job.y();
        first_k = 0;
        depth = args.depth;
        if constexpr (C::grouping == ungrouped && C::x_transposed) {
            first_k = part * args.part_depth;
            depth = lesser(args.part_depth, args.depth - first_k);
        } else if constexpr (C::grouping == by_counts && C::x_transposed) {
            const GroupRows found =
                scan_groups(job, args.groups, [&](GroupScan scan) { return scan.rows_of(group); });
            first_k = found.first;
            depth = found.count;
        } else if constexpr (C::grouping == by_counts) {
            const GroupRows found = scan_groups(job, args.groups, [&](GroupScan scan) {
                return scan.tile<C::tile_rows>(tile.inner);
            });
            group = found.group - args.groups.first_held;
            first_row = found.first;
            rows = past_counts() && args.groups.skips_spare_rows ? 0 : found.count;
            depth = past_counts() ? 0 : args.depth;
        }
    }

    // The grid has as many tiles as any counts could need.
    DEVICE bool idle() const {
        return C::grouping == by_counts && rows == 0;
    }

    // Such rows, like those of another rank's experts, get no product and no bias, and every GLU
    // makes 0 of that.
    DEVICE bool past_counts() const {
        return C::grouping == by_counts && u32(group) >= u32(args.groups.held);
    }

    DEVICE int skipped_features() const {
        return C::grouping == by_counts ? args.first_feature : 0;
    }

    // In memory, the rows of all heads alternate.
    DEVICE i64 row_step() const {
        return C::grouping == by_head ? args.groups.count : 1;
    }
    DEVICE i64 stored_row(i64 row) const {
        return C::grouping == by_head ? row * row_step() + group : row;
    }

    // A tile holds each gate beside its up channel, wherever the weights keep them.
    DEVICE int stored_feature(int feature) const {
        u32 index = first_feature + feature;
        return C::pairing == halves ? index / 2 + index % 2 * args.columns : index;
    }

    // With x_gathered, the row must be one of the tile's.
    DEVICE i64 x_index(int row) const {
        if constexpr (C::x_gathered)
            return token_of(args.groups, slot_of(args.groups, int(first_row) + row));
        else
            return stored_row(first_row + row);
    }

    DEVICE const T *x_row(int row) const {
        return static_cast<const T *>(args.x) + x_index(row) * args.depth;
    }

    // Where the tile's columns of a transposed x start.
    DEVICE const T *x_corner() const {
        return static_cast<const T *>(args.x) + stored_row(first_k) * args.rows + first_row;
    }

    DEVICE i64 x_pitch() const {
        return row_step() * (C::x_transposed ? args.rows : args.depth);
    }

    DEVICE PitchOf<W> w_pitch() const {
        if constexpr (is_quantised<W>)
            return {args.code_pitch, args.scale_pitch};
        else if constexpr (C::x_transposed)
            return row_step() * args.features;
        else
            return C::w_transposed ? args.features : args.depth;
    }

    // The first row in memory of this block's part of w.
    DEVICE PointerTo<W> w_start() const {
        const i64 row =
            C::grouping == ungrouped ? 0 : group * args.groups.w_rows + args.groups.w_first_row;
        if constexpr (is_quantised<W>)
            return PointerTo<W>(args.w, args.scales) + row * w_pitch();
        else if constexpr (C::x_transposed)
            return static_cast<const W *>(args.w) + stored_row(first_k) * args.features;
        else
            return static_cast<const W *>(args.w) + row * w_pitch();
    }

    DEVICE PointerTo<W> w_row(int feature) const {
        return w_start() + stored_feature(feature) * w_pitch();
    }

    // Stores a run of pairs as they were before the epilogue.
    DEVICE void keep(i64 row, int feature, const float *pairs) const {
        T *to = static_cast<T *>(args.products) + row * args.features;
        if constexpr (C::pairing == interleaved) {
            Pack<T, 2 * C::run>::of(pairs).store(to + stored_feature(feature));
        } else {
            UNROLL for (int side = 0; side < 2; side++) {
                const float run[] = {pairs[side], pairs[2 * C::run - 2 + side]};
                Pack<T, C::run>::of(run).store(to + stored_feature(feature + side));
            }
        }
    }

    // At most `height` rows of the tile, from this row and feature on.
    DEVICE LinearBlock corner(int row, int height, int feature) const {
        return {args,
                LinearTile{first_row + row, first_feature + feature, lesser(rows - row, height),
                           features - feature, part, first_k, depth, group}};
    }

    DEVICE void finish(float *tile, int pitch) const {
        __syncthreads();
        write<C::tile_rows, C::tile_features, C::threads>(tile, pitch);
    }

    // Some consecutive threads apply the bias and the epilogue to a tile, and store the results.
    template <int height, int width, int threads> DEVICE void write(float *tile, int pitch) const {
        using Extras = typename C::template Operands<C::run>;
        constexpr int lanes = width / span, pass_rows = threads / lanes;
        constexpr int passes = height / pass_rows;
        // Several rows are loaded together where there are extras, or too few warps to hide the
        // latency.
        constexpr bool may_add = C::x_transposed && C::grouping == ungrouped;
        constexpr bool batches = Extras::size > 0 || may_add || threads == 32;
        constexpr int batch = !batches || passes < 4 ? 1 : passes < 32 ? 4 : 8;

        const int thread = threadIdx.x % threads, feature = thread % lanes * span;
        if (feature >= features)
            return;
        const int column = (first_feature + feature) / per_result;
        float bias[span] = {};
        if (args.bias && !past_counts()) {
            const T *biases = static_cast<const T *>(args.bias) + i64(group) * args.features;
            UNROLL for (int i = 0; i < span; i++) {
                bias[i] = load_one(biases + stored_feature(feature + i));
            }
        }

        NO_UNROLL for (int first = thread / lanes; first < rows; first += batch * pass_rows) {
            Extras extras[batch];
            Pack<f32, C::run> addends[batch] = {};
            UNROLL for (int b = 0; b < batch; b++) {
                i64 offsets[Extras::size + 1],
                    row = first_row + lesser(first + b * pass_rows, rows - 1);
                UNROLL for (int k = 0; k < Extras::size; k++) {
                    offsets[k] = row * args.extra_row_strides[k];
                }
                extras[b].load(args.extras, offsets, column);
                // Past the tile's end, `row` is one that another thread may be writing.
                if (may_add && args.addend && part == 0 && first + b * pass_rows < rows)
                    addends[b] =
                        addends[b].load_coherent(args.addend + row * args.y_pitch + column);
            }
            UNROLL for (int b = 0; b < batch; b++) {
                const int row = first + b * pass_rows;
                if (row >= rows)
                    break;
                Floats<span> products = floats_at<span>(tile + row * pitch + feature);
                UNROLL for (int i = 0; i < span; i++) {
                    products.at[i] += bias[i];
                }
                if constexpr (C::grouping == by_counts && C::pairing != unpaired) {
                    if (args.products)
                        keep(first_row + row, feature, products.at);
                }
                float results[C::run];
                UNROLL for (int i = 0; i < C::run; i++) {
                    float values[2 + Extras::size] = {};
                    UNROLL for (int k = 0; k < per_result; k++) {
                        values[k] = products.at[i * per_result + k];
                    }
                    extras[b].get(values + 2, i);
                    results[i] = may_add ? C::formula(values) + addends[b][i] : C::formula(values);
                }
                const i64 y_row = C::x_transposed ? part * args.rows + first_row + row
                                                  : stored_row(first_row + row);
                auto *y = static_cast<typename C::Out *>(args.y) + y_row * args.y_pitch;
                store(y + (column - skipped_features()), results);
            }
        }
    }
};
