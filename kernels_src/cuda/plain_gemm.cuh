// The product for f32, and for sizes that the tensor cores cannot take.
// Config: that of linear.cuh, and aligned, which says that the depth is a multiple of 4.
#pragma once
#include "linear.cuh"
#include "plain_tile.cuh"

// Loads an operand of an expert's weight gradient that has a row for each token.
template <class C, int rows> struct SlotPanelLoader {
    using Layout = TransposedPanelLoader<f32, rows>;
    const LinearBlock<C> &block;
    const typename C::T *source; // This thread's element of the first row, or null for zeros.
    i64 pitch;
    Floats<4> held[Layout::passes];

    DEVICE SlotPanelLoader(const LinearBlock<C> &of, const void *matrix, i64 width, i64 first)
        : block(of), source(nullptr), pitch(width) {
        if (first + Layout::row() < width)
            source = static_cast<const typename C::T *>(matrix) + first + Layout::row();
    }

    DEVICE float element(int row) const {
        const weft_cuda_groups &groups = block.args.groups;
        return load_one(source + token_of(groups, slot_of(groups, row)) * pitch);
    }

    DEVICE void fetch(int first, int depth) {
        UNROLL for (int i = 0; i < 4 * Layout::passes; i++) {
            const int k = first + Layout::column(i / 4) + i % 4;
            held[i / 4].at[i % 4] = source && k < depth ? element(block.first_k + k) : 0.0f;
        }
    }

    DEVICE void publish(Panel<rows> &panel) const {
        UNROLL for (int pass = 0; pass < Layout::passes; pass++) {
            floats_at<4>(&panel.at[Layout::row()][Layout::column(pass)]) = held[pass];
        }
    }
};

template <class C> DEVICE auto loader_of_x(const LinearBlock<C> &block) {
    if constexpr (C::x_transposed && C::x_gathered)
        return SlotPanelLoader<C, C::tile_rows>(block, block.args.x, block.args.rows,
                                                block.first_row);
    else if constexpr (C::x_transposed)
        return TransposedPanelLoader<typename C::T, C::tile_rows>(block.x_corner(), block.x_pitch(),
                                                                  block.rows);
    else
        return PanelLoader<typename C::T, C::tile_rows, C::aligned>(
            [&](int row) { return row < block.rows ? block.x_row(row) : nullptr; });
}

template <class C> DEVICE auto loader_of_w(const LinearBlock<C> &block) {
    if constexpr (C::w_gathered) {
        return SlotPanelLoader<C, C::tile_features>(block, block.args.w, block.args.features,
                                                    block.first_feature);
    } else if constexpr (C::w_transposed) {
        using Loader = TransposedPanelLoader<typename C::W, C::tile_features>;
        // Each thread has a corner of its own, since a pairing can scatter the features.
        const int corner = block.stored_feature(Loader::row()) - Loader::row();
        return Loader(block.w_start() + corner, block.w_pitch(), block.features);
    } else {
        return PanelLoader<typename C::W, C::tile_features, C::aligned>(
            [&](int row) { return row < block.features ? block.w_row(row) : nullptr; });
    }
}

template <class C> DEVICE void plain_gemm(const weft_cuda_linear_args &args) {
    using Product = PlainProduct<C::tile_rows, C::tile_features>;
    constexpr int result_pitch = C::tile_features + 16;
    static_assert(C::threads == plain_threads && sizeof(Product) <= C::shared_bytes);
    static_assert(4 * C::tile_rows * result_pitch <= C::shared_bytes);

    const LinearBlock<C> block(args);
    if (block.idle())
        return;
    auto x = loader_of_x(block);
    auto w = loader_of_w(block);
    float sums[C::tile_rows / 16][C::tile_features / 16] = {};
    reinterpret_cast<Product *>(dynamic_shared)->add_to(sums, x, w, block.depth);

    __syncthreads();
    float *result = reinterpret_cast<float *>(dynamic_shared);
    UNROLL for (int i = 0; i < C::tile_rows / 16; i++) {
        UNROLL for (int j = 0; j < C::tile_features / 16; j++) {
            result[plain_row(i) * result_pitch + plain_column(j)] = sums[i][j];
        }
    }
    block.finish(result, result_pitch);
}
