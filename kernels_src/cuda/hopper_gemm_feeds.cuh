// How the operands of `hopper_gemm` reach shared memory: by a tensor map, through a feed of `gemm`,
// or widened.
#pragma once
#include "gemm_feeds.cuh"
#include "hopper_pipeline.cuh"

// GemmLayout, in panels.
template <class T, int span, bool is_transposed> struct PanelLayout {
    static constexpr bool transposed = is_transposed;
    using Tile =
        PanelTile<T, transposed ? gemm_tile_depth : span, transposed ? span : gemm_tile_depth>;
    using PlainWalk = typename GemmLayout<span, warpgroup, transposed>::Walk;

    struct Walk : PlainWalk {
        static DEVICE u32 offset(int pass) {
            const int ahead = pass * PlainWalk::pass_rows;
            return Tile::offset(PlainWalk::row(0) + ahead % 8, PlainWalk::column() / 8) +
                   ahead / 8 * 8 * 128;
        }
    };

    static DEVICE auto operand(Tile tile, int first, int k) {
        return tile.template operand<transposed>(transposed ? k : first, transposed ? first : k);
    }

    // A map's axes are the columns in memory, a pair's two sides, the rows, and the groups.
    static DEVICE void copy(Tile tile, const weft_cuda_tensor_map &map, const Barrier &landed,
                            int first, int k, int group) {
        UNROLL for (int panel = 0; panel < Tile::panels; panel++) {
            copy_box(tile.address + panel * Tile::panel_bytes, map, landed,
                     transposed ? first + panel * Tile::panel_width : k, 0, transposed ? k : first,
                     group);
        }
    }
};

struct NoFeed {
    template <class Tile> DEVICE void copy(Tile, int, int) {}
};

// WideningFeed for a producer, which has few threads and registers: it loads 16 bytes of codes at a
// time. A *line* is one row of one panel, and so has 64 weights either way.
template <class Layout, class C> class WideWideningFeed {
    using W = typename C::W;
    static constexpr int run = is_same<W, mxfp4> ? 32 : 16, lanes = 64 / run;
    static constexpr int pass_lines = warpgroup / lanes, passes = C::tile_features / pass_lines;
    static_assert(!(Layout::transposed && C::pairing == halves));

    const LinearBlock<C> &block;
    PointerTo<W> at;
    int depth_left;
    Pack<W, run> held[passes];

    static DEVICE int line() {
        return threadIdx.x / lanes;
    }
    static DEVICE int column() {
        return threadIdx.x % lanes * run;
    }

    DEVICE void fetch(int pass) {
        const int further = pass * pass_lines;
        const int k = Layout::transposed ? further % 64 : 0, feature = further - k;
        const bool wanted =
            k < depth_left && feature + (Layout::transposed ? column() : line()) < block.features;
        const int rows_on = Layout::transposed ? k : feature / (C::pairing == halves ? 2 : 1);
        const PointerTo<W> from =
            at + rows_on * block.w_pitch() + (Layout::transposed ? feature : 0);
        held[pass] = wanted ? Pack<W, run>::load(from) : Pack<W, run>{};
    }

    DEVICE void advance() {
        at = Layout::transposed ? at + gemm_tile_depth * block.w_pitch() : at + gemm_tile_depth;
        depth_left -= gemm_tile_depth;
    }

  public:
    DEVICE explicit WideWideningFeed(const LinearBlock<C> &of)
        : block(of), depth_left(of.depth - (Layout::transposed ? line() : column())) {
        at = Layout::transposed ? block.w_start() + line() * block.w_pitch() + block.first_feature
                                : block.w_row(line());
        at = at + column();
        UNROLL for (int pass = 0; pass < passes; pass++) {
            fetch(pass);
        }
    }

    DEVICE void copy(typename Layout::Tile tile, int, int) {
        advance();
        UNROLL for (int pass = 0; pass < passes; pass++) {
            UNROLL for (int chunk = 0; chunk < run / 8; chunk++) {
                const u32 to = tile.address + pass * pass_lines * 128 +
                               Layout::Tile::offset(line(), column() / 8 + chunk);
                store_chunk(to, held[pass].template chunk<typename C::T>(chunk));
            }
            fetch(pass);
        }
    }
};
