// A block's rows and columns on plain tiles. blockIdx.z picks tile_width channels of the results.
// Config: T, Out, tile_rows, tile_columns, tile_width, and aligned: both widths are multiples of 4.
#pragma once
#include "attention_tiles.cuh"
#include "plain_mix.cuh"

// One of the two Operands.
enum class Factor { scores, values };

template <class C, class Block> struct PlainRows {
    using T = typename C::T;
    using Mix = PlainMix<C::tile_rows, C::tile_columns, C::tile_width>;
    using Totals = typename Mix::Totals;
    static constexpr int down = C::tile_rows / 16, across = C::tile_columns / 16;
    using Pairs = float[down][across];

    struct Tiles {
        PlainProduct<C::tile_rows, C::tile_columns> product;
        Mix mix;
    };
    static_assert(C::threads == plain_threads && sizeof(Tiles) <= C::shared_bytes);

    const Block &block;

    static DEVICE Tiles &tiles() {
        return *reinterpret_cast<Tiles *>(dynamic_shared);
    }

    // The products load their operands themselves.
    DEVICE void request_rows() const {}
    DEVICE void request_columns(int) const {}
    DEVICE void await(int) const {
        __syncthreads();
    }

    DEVICE int width_of(Factor factor) const {
        return factor == Factor::scores ? block.key_width() : block.value_width();
    }

    // Gives the address of each row or column, or null for zeros.
    DEVICE auto addresses(bool of_rows, int tile, Factor factor) const {
        const Operands from = block.operands(of_rows == Block::keeps_keys, tile);
        const void *data = factor == Factor::scores ? from.for_scores : from.for_values;
        const int pitch = factor == Factor::scores ? block.key_width() : from.value_pitch;
        return [=](int index) {
            const i64 source = of_rows ? block.row_source(index) : block.column_source(tile, index);
            return source < 0 ? nullptr : static_cast<const T *>(data) + source * pitch;
        };
    }

    DEVICE void multiply(Pairs &products, int tile, Factor factor) const {
        PanelLoader<T, C::tile_rows, C::aligned> left(addresses(true, tile, factor));
        PanelLoader<T, C::tile_columns, C::aligned> right(addresses(false, tile, factor));
        tiles().product.add_to(products, left, right, width_of(factor));
    }

    DEVICE void accumulate(Totals &totals, const Pairs &weights, float gain, int tile,
                           Factor factor) const {
        if (blockIdx.z * C::tile_width >= width_of(factor))
            return;
        Mix &mix = tiles().mix;
        __syncthreads();
        mix.template load_values<T, C::aligned>(addresses(false, tile, factor), width_of(factor));
        UNROLL for (int n = 0; n < down * across; n++) {
            mix.weights[plain_row(n / across)][plain_column(n % across)] =
                weights[n / across][n % across] * gain;
        }
        __syncthreads();
        mix.add_to(totals, C::tile_columns);
    }

    DEVICE void store(const weft_cuda_gradient &result, const Totals &totals, int channels) const {
        UNROLL for (int i = 0; i < down; i++) {
            const i64 row = block.result_row(plain_row(i));
            const i64 first = row * block.result_pitch(channels);
            if (!result.data || row < 0)
                continue;
            if (is_same<T, f32> || result.is_f32)
                Mix::template store_row<C::aligned>(part_of(result) + first, totals[i], channels);
            else
                Mix::template store_row<C::aligned>(
                    static_cast<typename C::Out *>(result.data) + first, totals[i], channels);
        }
    }
};
