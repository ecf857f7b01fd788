// How the operands of `gemm` reach shared memory. A feed's `copy` starts one of `parts` shares of
// the next tile, and gives zeros past the edges. Each thread takes one chunk in each pass.
#pragma once
#include "linear.cuh"
#include "mma_tile.cuh"

constexpr int gemm_tile_depth = 64, gemm_steps = gemm_tile_depth / 16;

// Tiles of `span` rows of an operand. Those of a transposed one lie as it does, and `ldmatrix`
// turns the pieces.
template <int span, int block_threads, bool is_transposed> struct GemmLayout {
    static constexpr int threads = block_threads;
    static constexpr bool transposed = is_transposed;
    using Tile =
        SharedTile<transposed ? gemm_tile_depth : span, transposed ? span : gemm_tile_depth>;
    using Walk = typename Tile::template Walk<threads>;

    static DEVICE Fragment left(Tile tile, int row, int k) {
        return transposed ? tile.left_transposed(k, row) : tile.left(row, k);
    }
    static DEVICE Fragment right(Tile tile, int feature, int k) {
        return transposed ? tile.right(k, feature) : tile.right_transposed(feature, k);
    }
};

// A source gives a thread's chunks in turn, as `next(pass)`.
template <class T> struct Located {
    PointerTo<T> at;
    bool wanted;
};

// Chunks in evenly spaced rows. One address walks through all the tiles, which saves registers.
template <class Layout, class T> struct EvenSource {
    using Walk = typename Layout::Walk;
    PointerTo<T> at;
    PitchOf<T> pass_pitch;
    int rows_left, columns_left;

    // `first` is this thread's first chunk. The sizes are those of the part that lies in memory.
    DEVICE EvenSource(PointerTo<T> first, PitchOf<T> between_passes, int rows, int columns)
        : at(first), pass_pitch(between_passes), rows_left(rows - Walk::row(0)),
          columns_left(columns - Walk::column()) {
        if (Layout::transposed && columns_left <= 0)
            rows_left = 0;
    }

    DEVICE Located<T> next(int pass) {
        const bool last = pass == Walk::passes - 1;
        Located<T> chunk = {at, pass * Walk::pass_rows < rows_left};
        if constexpr (Layout::transposed) {
            at = at + pass_pitch;
            rows_left -= last ? gemm_tile_depth : 0;
        } else {
            chunk = {at + pass * pass_pitch, chunk.wanted && columns_left > 0};
            at = at + (last ? gemm_tile_depth : 0);
            columns_left -= last ? gemm_tile_depth : 0;
        }
        return chunk;
    }
};

// The tokens of a tile's rows.
template <class Layout, class T> struct TokenSource {
    using Walk = typename Layout::Walk;
    const T *at;
    int tokens[Walk::passes], pitch, columns_left;

    template <class C>
    DEVICE explicit TokenSource(const LinearBlock<C> &block)
        : at(static_cast<const T *>(block.args.x) + Walk::column()), pitch(block.args.depth),
          columns_left(block.depth - Walk::column()) {
        UNROLL for (int pass = 0; pass < Walk::passes; pass++) {
            tokens[pass] = Walk::row(pass) < block.rows ? int(block.x_index(Walk::row(pass))) : -1;
        }
    }

    DEVICE Located<T> next(int pass) {
        const Located<T> chunk = {at + i64(tokens[pass]) * pitch,
                                  tokens[pass] >= 0 && columns_left > 0};
        if (pass == Walk::passes - 1) {
            at += gemm_tile_depth;
            columns_left -= gemm_tile_depth;
        }
        return chunk;
    }
};

// The tokens of an expert's rows, as the depth of its weight gradient. Their slots are read a tile
// ahead.
template <class Layout, class T> struct SlotSource {
    using Walk = typename Layout::Walk;
    const weft_cuda_groups &groups;
    const T *at;
    int pitch, row, end, slots[Walk::passes];

    template <class C>
    DEVICE SlotSource(const LinearBlock<C> &block, const void *matrix, int width, int first_column)
        : groups(block.args.groups), pitch(width), row(block.first_k + Walk::row(0)) {
        const int column = first_column + Walk::column();
        at = static_cast<const T *>(matrix) + column;
        end = column < width ? block.first_k + block.depth : 0;
        UNROLL for (int pass = 0; pass < Walk::passes; pass++) {
            look_up(pass, row + pass * Walk::pass_rows);
        }
    }

    DEVICE void look_up(int pass, int of) {
        slots[pass] = of < end ? __ldg(groups.slots + of) : -1;
    }

    DEVICE Located<T> next(int pass) {
        const int slot = slots[pass];
        look_up(pass, row + gemm_tile_depth);
        row += Walk::pass_rows;
        return {at + i64(token_of(groups, slot)) * pitch, slot >= 0};
    }
};

template <class Walk, class Body> DEVICE void for_passes_of(int part, int parts, Body body) {
    UNROLL for (int pass = 0; pass < Walk::passes; pass++) {
        if (pass * parts / Walk::passes == part)
            body(pass);
    }
}

// Chunks that are fit for the tensor cores go straight to shared memory.
template <class Layout, class Source> struct CopyingFeed : Layout {
    using Walk = typename Layout::Walk;
    Source source;

    DEVICE explicit CopyingFeed(Source from) : source(from) {}

    DEVICE void copy(typename Layout::Tile tile, int part, int parts) {
        for_passes_of<Walk>(part, parts, [&](int pass) {
            const auto chunk = source.next(pass);
            copy_async(tile.address + Walk::offset(pass), global_address(chunk.at), chunk.wanted);
        });
    }
};

template <class T> DEVICE void store_chunk(u32 to, const Pack<T, 8> &chunk) {
    asm volatile("st.shared.v4.u32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(chunk.words[0]),
                 "r"(chunk.words[1]), "r"(chunk.words[2]), "r"(chunk.words[3]));
}

// Quantised ones wait in registers for one tile's time, and are widened once for the whole block.
template <class Layout, class T, class W> struct WideningFeed : Layout {
    using Walk = typename Layout::Walk;
    EvenSource<Layout, W> source;
    Pack<W, 8> held[Walk::passes];

    DEVICE explicit WideningFeed(EvenSource<Layout, W> from) : source(from) {
        for_passes_of<Walk>(0, 1, [&](int pass) { fetch(pass); });
    }

    DEVICE void fetch(int pass) {
        const Located<W> chunk = source.next(pass);
        held[pass] = chunk.wanted ? Pack<W, 8>::load(chunk.at) : Pack<W, 8>{};
    }

    DEVICE void copy(typename Layout::Tile tile, int part, int parts) {
        for_passes_of<Walk>(part, parts, [&](int pass) {
            store_chunk(tile.address + Walk::offset(pass), held[pass].template chunk<T>(0));
            fetch(pass);
        });
    }
};

template <class Layout, class C> DEVICE auto source_of_x(const LinearBlock<C> &block) {
    using T = typename C::T;
    using Walk = typename Layout::Walk;
    const i64 pass_pitch = Walk::pass_rows * block.x_pitch();
    if constexpr (C::x_transposed && C::x_gathered)
        return SlotSource<Layout, T>(block, block.args.x, int(block.args.rows),
                                     int(block.first_row));
    else if constexpr (C::x_transposed)
        return EvenSource<Layout, T>(block.x_corner() + Walk::row(0) * block.x_pitch() +
                                         Walk::column(),
                                     pass_pitch, block.depth, block.rows);
    else if constexpr (C::x_gathered)
        return TokenSource<Layout, T>(block);
    else
        return EvenSource<Layout, T>(block.x_row(Walk::row(0)) + Walk::column(), pass_pitch,
                                     block.rows, block.depth);
}

template <class Layout, class C> DEVICE auto source_of_w(const LinearBlock<C> &block) {
    using W = typename C::W;
    using Walk = typename Layout::Walk;
    if constexpr (C::w_gathered) {
        return SlotSource<Layout, W>(block, block.args.w, block.args.features, block.first_feature);
    } else if constexpr (C::w_transposed) {
        // Chunks of gates and of up channels alternate, until the sums are spilled.
        const int column = Walk::column();
        const int feature = C::pairing == halves ? column / 16 * 16 + column / 8 % 2 : column;
        return EvenSource<Layout, W>(
            block.w_start() + Walk::row(0) * block.w_pitch() + block.stored_feature(feature),
            Walk::pass_rows * block.w_pitch(), block.depth, block.features);
    } else {
        constexpr int pass_rows = Walk::pass_rows / (C::pairing == halves ? 2 : 1);
        return EvenSource<Layout, W>(block.w_row(Walk::row(0)) + Walk::column(),
                                     pass_rows * block.w_pitch(), block.features, block.depth);
    }
}

template <class Layout, class C> DEVICE auto feed_of_x(const LinearBlock<C> &block) {
    auto source = source_of_x<Layout>(block);
    return CopyingFeed<Layout, decltype(source)>(source);
}

template <class Layout, class C> DEVICE auto feed_of_w(const LinearBlock<C> &block) {
    auto source = source_of_w<Layout>(block);
    if constexpr (is_quantised<typename C::W>)
        return WideningFeed<Layout, typename C::T, typename C::W>(source);
    else
        return CopyingFeed<Layout, decltype(source)>(source);
}
