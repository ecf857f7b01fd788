// The backward pass of the pairs of queries and keys whose products a warp holds as Sums.
#pragma once
#include "attention_tiles.cuh"
#include "mma_tile.cuh"

// Turns q . k into the weights, and dout . v into the scores' gradients. They start at these pieces
// of the tile. If they are to be `joined` in one sum, each also gets its own factor.
template <bool joined, class Block, int down, int across>
DEVICE void differentiate_pairs(const Block &block, int tile, int row_piece, int column_piece,
                                bool masks, Sums (&scores)[down][across],
                                Sums (&gradients)[down][across]) {
    auto each_pair = [&](auto visit) {
        UNROLL for (int n = 0; n < down * across * 8; n++) {
            const int i = n / 8 % down, j = n / 8 / down, e = n % 8;
            visit(block.pair(tile, {row_piece + i, Sums::row(e)},
                             {column_piece + j, Sums::column(e)}),
                  scores[i][j].at[e], gradients[i][j].at[e]);
        }
    };
    each_pair([](auto pair, float &score, float &gradient) { pair.prepare(score, gradient); });
    if (masks)
        each_pair([](auto pair, float &score, float &) { pair.hide(score); });
    each_pair([&](auto pair, float &score, float &gradient) {
        pair.finish(score, gradient);
        if constexpr (joined) {
            score *= block.gain();
            gradient *= block.scale();
        }
    });
}
