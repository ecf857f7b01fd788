// A block's rows and columns on the tensor cores, for 16-bit types and widths that are multiples of
// 16, or as in `flash_attention` for 8-bit ones, which have no teams. The rows stay in shared
// memory, and the columns arrive by cp.async.
//
// A *team* of warps has the same rows. Where one warp cannot hold their results, its members share
// out the columns of the scores, swap those, and then share out the channels.
// Config: T, Out, tile_rows, tile_columns, key_width, value_width, latent, team, and stages: 1
// or 2.
#pragma once
#include "attention_tiles.cuh"
#include "row_store.cuh"

// A tile whose halves change places if `flip` is half its rows, and not if it is 0.
template <class Tile> struct FlippedTile {
    Tile tile;
    int flip;

    DEVICE Fragment right_transposed(int row, int column) const {
        return tile.right_transposed(row ^ flip, column);
    }
    DEVICE Fragment right(int row, int column, int skip) const {
        return tile.right(row ^ flip, column, skip);
    }
};

// A tile of q and dout, or of k and v. It is `nested` if the values are not wanted or lie within
// the keys. If it is `mixed`, some tiles come in the other form. A nested one then holds half as
// many keys, *folded*: their values lie in its second half.
template <class C, int rows, bool nested, bool mixed> struct OperandTiles {
    using T = typename C::T;
    using ScoreTile = SharedTile<rows, halfwords<T>(C::key_width)>;
    using ValueTile = SharedTile<rows, halfwords<T>(nested ? C::key_width : C::value_width)>;
    static constexpr int bytes = ScoreTile::bytes + (nested ? 0 : ValueTile::bytes);
    static constexpr bool may_fold = nested && mixed;
    static_assert(!may_fold || rows >= 32);
    u32 address;
    bool folded;

    DEVICE ScoreTile for_scores() const {
        return {address};
    }
    DEVICE auto for_values() const {
        const ValueTile tile{address + bytes - ValueTile::bytes};
        if constexpr (may_fold)
            return FlippedTile<ValueTile>{tile, folded ? rows / 2 : 0};
        else
            return tile;
    }

    template <class SourceOf> DEVICE void request(const Operands &from, SourceOf source_of) const {
        if (may_fold && folded)
            request_folded(from, source_of);
        else
            for_scores().template gather<C::threads>(from.for_scores, sizeof(T) * C::key_width,
                                                     source_of);
        if constexpr (!nested)
            for_values().template gather<C::threads>(
                from.for_values, sizeof(T) * (mixed ? from.value_pitch : C::value_width),
                source_of);
        commit_copies();
    }

    template <class SourceOf>
    DEVICE void request_folded(const Operands &from, SourceOf source_of) const {
        NO_UNROLL for (u32 i = threadIdx.x; i < rows * ScoreTile::chunks; i += C::threads) {
            const u32 row = i / ScoreTile::chunks, chunk = i % ScoreTile::chunks;
            const bool of_values = row >= rows / 2;
            const int source = source_of(row % (rows / 2));
            const int width = of_values ? C::value_width : C::key_width;
            copy_async(address + ScoreTile::offset(row, chunk),
                       global_address(of_values ? from.for_values : from.for_scores) +
                           2 * (i64(source) * width + 8 * chunk),
                       source >= 0 && 8 * chunk < width);
        }
    }
};

template <class C, class Block, bool has_dout> struct FlashTeam {
    using T = typename C::T;
    template <int rows, bool of_keys>
    using Tiles =
        OperandTiles<C, rows, of_keys ? C::latent : !has_dout, of_keys && Block::mixes_forms>;
    using Rows = Tiles<C::tile_rows, Block::keeps_keys>;
    using Columns = Tiles<C::tile_columns, !Block::keeps_keys>;
    static constexpr int team = C::team, down = C::tile_rows * team / (C::threads / 32) / 16;
    static constexpr int across = C::tile_columns / 16, share = ceil_div(across, team);

    using Swapped = uint4[C::tile_rows / 16][across][32];
    static constexpr int tile_bytes = Rows::bytes + C::stages * Columns::bytes;

    static DEVICE constexpr int bytes_with_swaps(int slots) {
        return tile_bytes + (team > 1) * slots * sizeof(Swapped);
    }

    const Block &block;

    static DEVICE int member() {
        return warp_index() % team;
    }
    static DEVICE int row_piece(int i) {
        return warp_index() / team * down + i;
    }
    static DEVICE Rows rows() {
        return {dynamic_shared_address()};
    }
    DEVICE bool is_folded(int tile) const {
        if constexpr (Columns::may_fold)
            return block.has_sinks(tile);
        return false;
    }
    DEVICE Columns columns(int tile) const {
        return {dynamic_shared_address() + Rows::bytes + u32(tile) % C::stages * Columns::bytes,
                is_folded(tile)};
    }

    DEVICE void request_rows() const {
        rows().request(block.operands(Block::keeps_keys, 0),
                       [&](int row) { return block.row_source(row); });
    }

    DEVICE void load_columns(int tile) const {
        columns(tile).request(block.operands(!Block::keeps_keys, tile),
                              [&](int column) { return block.column_source(tile, column); });
    }

    DEVICE void request_columns(int tile) const {
        if constexpr (C::stages > 1)
            load_columns(tile);
    }

    DEVICE void await(int tile) const {
        if (C::stages == 1 && tile >= 0) {
            __syncthreads();
            load_columns(tile);
        }
        await_copies<0>();
    }

    template <int width, class A = T, class B = T, class Left, class Right>
    static DEVICE void multiply(Sums (&products)[down][share], Left lefts, Right rights) {
        _Pragma("unroll 8") for (int k = 0; k < halfwords<T>(width); k += 16) {
            Fragment left[down];
            UNROLL for (int i = 0; i < down; i++) {
                left[i] = lefts.left(16 * row_piece(i), k);
            }
            UNROLL for (int j = 0; j < share; j++) {
                const Fragment right = rights.right_transposed(16 * (member() * share + j), k);
                UNROLL for (int i = 0; i < down; i++) {
                    products[i][j].template add_product<A, B>(left[i], right);
                }
            }
        }
    }

    // The left operands of a product with the columns: this warp's own, or those of its team.
    template <int slot, class Element = T> struct Factors {
        using Type = Element;
        static_assert(sizeof(T) == 2 || (team == 1 && share % 2 == 0));
        Fragment own[down][halfwords<T>(share)];

        static DEVICE uint4 &swapped(int i, int j) {
            return reinterpret_cast<Swapped *>(dynamic_shared +
                                               tile_bytes)[slot][row_piece(i)][j][lane_index()];
        }

        DEVICE void set(const Sums (&values)[down][share]) {
            UNROLL for (int n = 0; n < down * halfwords<T>(share); n++) {
                const int i = n % down, j = n / down;
                const u32(&words)[4] = (own[i][j] = left_operand<Type>(values[i], j)).at;
                if constexpr (team > 1)
                    swapped(i, member() * share + j) = {words[0], words[1], words[2], words[3]};
            }
        }

        DEVICE Fragment get(int i, int j) const {
            if constexpr (team == 1)
                return own[i][j];
            const uint4 words = swapped(i, j);
            return {words.x, words.y, words.z, words.w};
        }
    };

    // The members take turns at the pieces of 16 channels.
    static DEVICE bool has_piece(int j, int width) {
        return 16 * team * (j + 1) <= width || 16 * (team * j + member()) < width;
    }

    template <int width, class B = T, int count, class Left, class Right>
    static DEVICE void accumulate(Sums (&totals)[down][count], const Left &lefts, Right rights) {
        UNROLL for (int k = 0; k < halfwords<T>(across); k++) {
            Fragment left[down];
            UNROLL for (int i = 0; i < down; i++) {
                left[i] = lefts.get(i, k);
            }
            UNROLL for (int j = 0; j < ceil_div(width / 16, team); j++) {
                if (!has_piece(j, width))
                    continue;
                Fragment right;
                if constexpr (sizeof(T) == 1)
                    right = rights.right_bytes(32 * k, 16 * j);
                else
                    right = rights.right(16 * k, 16 * team * j, member());
                UNROLL for (int i = 0; i < down; i++) {
                    totals[i][j].template add_product<typename Left::Type, B>(left[i], right);
                }
            }
        }
    }

    template <int width, int count>
    DEVICE void store(const weft_cuda_gradient &result, Sums (&totals)[down][count],
                      float factor) const {
        UNROLL for (int i = 0; i < down; i++) {
            scale_rows(totals[i], {factor, factor});
            restore_columns<T>(totals[i]);
        }
        UNROLL for (int part = 0; part < 2 * down; part++) {
            const int i = part / 2, half = part % 2;
            const i64 row = block.result_row(16 * row_piece(i) + Sums::row_of_half(half));
            store_half<typename C::Out, 16 * team>(
                result, blockIdx.y, row >= 0, row * block.result_pitch(width) + 16 * member(),
                totals[i], half, [](int j) { return has_piece(j, width); });
        }
    }
};
