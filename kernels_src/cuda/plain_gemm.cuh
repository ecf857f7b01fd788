// The product for f32, and for sizes that the tensor cores cannot take.
// Config: that of linear.cuh, and aligned, which says that the depth is a multiple of 4.
#pragma once
#include "linear.cuh"
#include "plain_tile.cuh"

template <class C> DEVICE auto loader_of_x(const LinearBlock<C> &block) {
    if constexpr (C::x_transposed)
        return TransposedPanelLoader<typename C::T, C::tile_rows>(block.x_corner(), block.args.rows,
                                                                  block.rows);
    else
        return PanelLoader<typename C::T, C::tile_rows, C::aligned>(
            [&](int row) { return row < block.rows ? block.x_row(row) : nullptr; });
}

template <class C> DEVICE auto loader_of_w(const LinearBlock<C> &block) {
    if constexpr (C::w_transposed)
        return TransposedPanelLoader<typename C::W, C::tile_features>(
            block.w_corner(), block.args.features, block.features);
    else
        return PanelLoader<typename C::W, C::tile_features, C::aligned>(
            [&](int row) { return row < block.features ? block.w_row(row) : nullptr; });
}

template <class C> DEVICE void plain_gemm(const weft_cuda_linear_args &args) {
    using Product = PlainProduct<C::tile_rows, C::tile_features>;
    constexpr int result_pitch = C::tile_features + 16;
    static_assert(C::threads == plain_threads && sizeof(Product) <= C::shared_bytes);
    static_assert(4 * C::tile_rows * result_pitch <= C::shared_bytes);

    const LinearBlock<C> block(args);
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
