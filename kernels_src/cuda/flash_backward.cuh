// Attention's backward pass on the tensor cores, for 16-bit types and widths that are multiples
// of 16. The rows stay in shared memory, and their gradients in registers.
//
// A *team* of warps has the same rows. Where one warp cannot hold their gradients, its members
// share out the columns of the scores, swap the results, and then share out the channels.
// Config: that of attention_backward.cuh, key_width, value_width, latent, team, and stages: 1 or 2.
#pragma once
#include "attention_backward.cuh"
#include "mma_tile.cuh"

// A tile of q and dout, or of k and v. Latent values lie within the keys.
template <class C, int rows, bool of_keys> struct OperandTiles {
    static constexpr bool nested = of_keys && C::latent;
    using ScoreTile = SharedTile<rows, C::key_width>;
    using ValueTile = SharedTile<rows, nested ? C::key_width : C::value_width>;
    static constexpr int bytes = ScoreTile::bytes + (nested ? 0 : ValueTile::bytes);
    u32 address;

    DEVICE ScoreTile for_scores() const {
        return {address};
    }
    DEVICE ValueTile for_values() const {
        return {address + bytes - ValueTile::bytes};
    }

    DEVICE void request(const BackwardArgs &args, const int *sources) const {
        using T = typename C::T;
        auto source_of = [&](int row) { return sources[row]; };
        const AttentionArgs &a = args.attention;
        for_scores().template gather<C::threads>(static_cast<const T *>(of_keys ? a.k : a.q),
                                                 2 * C::key_width, source_of);
        if constexpr (!nested)
            for_values().template gather<C::threads>(
                static_cast<const T *>(of_keys ? a.v : args.dout), 2 * C::value_width, source_of);
        commit_copies();
    }
};

template <class C> struct FlashBackward {
    using T = typename C::T;
    using Block = BackwardBlock<C>;
    using Goal = typename Block::Goal;
    using Rows = OperandTiles<C, C::tile_rows, Goal::keeps_keys>;
    using Columns = OperandTiles<C, C::tile_columns, !Goal::keeps_keys>;
    static constexpr bool makes_dv = Goal::keeps_keys && !Goal::sums_logits;
    static constexpr int team = C::team, down = C::tile_rows * team / (C::threads / 32) / 16;
    static constexpr int across = C::tile_columns / 16, share = ceil_div(across, team);
    // In the latent form dv goes straight into dk.
    static constexpr int pieces = Goal::sums_logits ? share : ceil_div(C::key_width / 16, team);
    static constexpr int dv_pieces =
        makes_dv && !C::latent ? ceil_div(C::value_width / 16, team) : 1;

    using Swapped = uint4[C::tile_rows / 16][across][32];
    static constexpr int tile_bytes = Rows::bytes + C::stages * Columns::bytes;
    static_assert(tile_bytes + (team > 1) * (1 + makes_dv) * sizeof(Swapped) <= C::shared_bytes);
    static_assert(team == 1 || !Goal::sums_logits);

    const Block &block;
    Sums sums[down][pieces] = {}, dv[down][dv_pieces] = {};

    DEVICE explicit FlashBackward(const Block &owner) : block(owner) {}

    static DEVICE int member() {
        return warp_index() % team;
    }
    static DEVICE int row_piece(int i) {
        return warp_index() / team * down + i;
    }
    static DEVICE Rows rows() {
        return {dynamic_shared_address()};
    }
    static DEVICE Columns columns(int tile) {
        return {dynamic_shared_address() + Rows::bytes + u32(tile) % C::stages * Columns::bytes};
    }

    DEVICE void request_rows() const {
        rows().request(block.args, block.row_sources());
    }

    DEVICE void request_columns(int tile) const {
        if constexpr (C::stages > 1)
            columns(tile).request(block.args, block.column_sources(tile));
    }

    DEVICE void await(int tile) const {
        if (C::stages == 1 && tile >= 0) {
            __syncthreads();
            columns(tile).request(block.args, block.column_sources(tile));
        }
        await_copies<0>();
    }

    template <int width, class Left, class Right>
    static DEVICE void multiply(Sums (&products)[down][share], Left lefts, Right rights) {
        _Pragma("unroll 8") for (int k = 0; k < width; k += 16) {
            Fragment left[down];
            UNROLL for (int i = 0; i < down; i++) {
                left[i] = lefts.left(16 * row_piece(i), k);
            }
            UNROLL for (int j = 0; j < share; j++) {
                const Fragment right = rights.right_transposed(16 * (member() * share + j), k);
                UNROLL for (int i = 0; i < down; i++) {
                    products[i][j].template add_product<T>(left[i], right);
                }
            }
        }
    }

    // Leaves the weights and the scores' gradients of this warp's share of the columns.
    DEVICE void differentiate(int tile, bool masks, Sums (&scores)[down][share],
                              Sums (&gradients)[down][share]) const {
        multiply<C::key_width>(scores, rows().for_scores(), columns(tile).for_scores());
        multiply<C::value_width>(gradients, rows().for_values(), columns(tile).for_values());
        auto each_pair = [&](auto visit) {
            UNROLL for (int n = 0; n < down * share * 8; n++) {
                const int i = n / 8 % down, j = n / 8 / down, e = n % 8;
                visit(block.pair(tile, {row_piece(i), Sums::row(e)},
                                 {member() * share + j, Sums::column(e)}),
                      scores[i][j].at[e], gradients[i][j].at[e]);
            }
        };
        each_pair([](auto pair, float &score, float &gradient) { pair.prepare(score, gradient); });
        if (masks)
            each_pair([](auto pair, float &score, float &) { pair.hide(score); });
        each_pair([&](auto pair, float &score, float &gradient) {
            pair.finish(score, gradient);
            if constexpr (makes_dv && C::latent) {
                score *= C::Dropout::gain(block.args.attention);
                gradient *= block.args.attention.scale;
            }
        });
    }

    // The left operands of a product with the columns: this warp's own, or those of its team.
    template <int slot> struct Factors {
        Fragment own[down][share];

        static DEVICE uint4 &swapped(int i, int j) {
            return reinterpret_cast<Swapped *>(dynamic_shared +
                                               tile_bytes)[slot][row_piece(i)][j][lane_index()];
        }

        DEVICE void set(const Sums (&values)[down][share]) {
            UNROLL for (int n = 0; n < down * share; n++) {
                const int i = n % down, j = n / down;
                const u32(&words)[4] = (own[i][j] = values[i][j].template narrowed<T>()).at;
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

    template <int width, int count, class Left, class Right>
    static DEVICE void accumulate(Sums (&totals)[down][count], const Left &lefts, Right rights) {
        UNROLL for (int k = 0; k < across; k++) {
            Fragment left[down];
            UNROLL for (int i = 0; i < down; i++) {
                left[i] = lefts.get(i, k);
            }
            UNROLL for (int j = 0; j < ceil_div(width / 16, team); j++) {
                if (!has_piece(j, width))
                    continue;
                const Fragment right = rights.right(16 * k, 16 * team * j, member());
                UNROLL for (int i = 0; i < down; i++) {
                    totals[i][j].template add_product<T>(left[i], right);
                }
            }
        }
    }

    DEVICE void add_tile(int tile) {
        const Coverage coverage = block.template coverage<16 * down>(tile, 16 * row_piece(0));
        if (team == 1 && coverage == Coverage::none)
            return;
        Factors<0> score_gradients;
        Factors<1> weights;
        if (coverage != Coverage::none && (team <= across || member() < across)) {
            Sums scores[down][share] = {}, gradients[down][share] = {};
            differentiate(tile, coverage != Coverage::full, scores, gradients);
            if constexpr (Goal::sums_logits) {
                UNROLL for (int n = 0; n < down * share * 8; n++) {
                    sums[n / 8 % down][n / 8 / down].at[n % 8] +=
                        gradients[n / 8 % down][n / 8 / down].at[n % 8];
                }
                return;
            }
            score_gradients.set(gradients);
            if constexpr (makes_dv)
                weights.set(scores);
        }
        if constexpr (team > 1)
            __syncthreads();
        if constexpr (!Goal::sums_logits) {
            if (coverage == Coverage::none)
                return;
            accumulate<C::key_width>(sums, score_gradients, columns(tile).for_scores());
            if constexpr (makes_dv && C::latent)
                accumulate<C::value_width>(sums, weights, columns(tile).for_values());
            else if constexpr (makes_dv)
                accumulate<C::value_width>(dv, weights, columns(tile).for_values());
        }
    }

    template <int width, int count>
    DEVICE void store(const weft_cuda_gradient &result, Sums (&totals)[down][count],
                      float factor) const {
        UNROLL for (int n = 0; n < down * count * 8; n++) {
            totals[n / 8 / count][n / 8 % count].at[n % 8] *= factor;
        }
        UNROLL for (int part = 0; part < 2 * down; part++) {
            const int i = part / 2, half = part % 2;
            const i64 row = block.result_row(16 * row_piece(i) + Sums::row_of_half(half));
            const i64 first = row * width + 16 * member() + Sums::column(0);
            const bool wanted = result.data && row >= 0;
            if (!result.is_f32)
                store_narrow<width>(static_cast<T *>(result.data) + first, totals[i], half, wanted);
            else if (wanted)
                store_wide<width>(Block::part_of(result) + first, totals[i], half);
        }
    }

    // Four lanes' pairs of floats fill a sector.
    template <int width, int count>
    static DEVICE void store_wide(float *first, const Sums (&totals)[count], int half) {
        UNROLL for (int n = 0; n < 2 * count; n++) {
            const float *pair = &totals[n / 2].at[n % 2 * 4 + 2 * half];
            if (has_piece(n / 2, width))
                ::store(first + n / 2 * 16 * team + n % 2 * 8, {pair[0], pair[1]});
        }
    }

    // So do these, once neighbouring lanes have swapped pairs to have four channels in a row.
    template <int width, int count>
    static DEVICE void store_narrow(T *first, const Sums (&totals)[count], int half, bool wanted) {
        const bool odd = lane_index() % 2;
        Pack<T, 4> runs[count];
        UNROLL for (int j = 0; j < count; j++) {
            const float *at = totals[j].at + 2 * half;
            const u32 left = narrow_pair<T>(at[0], at[1]), right = narrow_pair<T>(at[4], at[5]);
            const u32 other = __shfl_xor_sync(all_lanes, odd ? left : right, 1);
            runs[j] = {odd ? other : left, odd ? right : other};
        }
        UNROLL for (int j = 0; j < count; j++) {
            if (wanted && has_piece(j, width))
                runs[j].store(first + (odd ? 6 : 0) + 16 * team * j);
        }
    }

    DEVICE void store_bias() const {
        UNROLL for (int part = 0; part < 2 * down; part++) {
            const int i = part / 2, half = part % 2,
                      row = 16 * row_piece(i) + Sums::row_of_half(half);
            float total = 0;
            UNROLL for (int e = 0; e < 8 * across; e++) {
                if (Sums::half(e) != half)
                    continue;
                total += sums[i][e / 8].at[e % 8];
                if (block.args.bias.rows > 1)
                    block.write_bias(row, Sums::column(e), sums[i][e / 8].at[e % 8]);
            }
            total = reduce<4>(total, Sum());
            if (block.args.bias.rows == 1)
                block.write_bias(row, Sums::column(0), total);
        }
    }

    DEVICE void finish() {
        const AttentionArgs &a = block.args.attention;
        if constexpr (Goal::sums_logits)
            store_bias();
        else
            store<C::key_width>(block.args.results[0], sums,
                                makes_dv && C::latent ? 1.0f : a.scale);
        if constexpr (makes_dv && !C::latent)
            store<C::value_width>(block.args.results[1], dv, C::Dropout::gain(a));
    }
};

template <class C> DEVICE void flash_backward(const BackwardArgs &args) {
    __shared__ typename BackwardBlock<C>::Shared tables;
    const BackwardBlock<C> block(args, tables);
    FlashBackward<C> warp(block);
    block.walk(warp);
    warp.finish();
}
