// The indexer's gradients for any dtype and width: a block takes one query. Config: T, heads,
// width, and the tile_heads and tile_columns of dq that it holds at once.
#pragma once
#include "plain_tile.cuh"

#include "indexer_slots.cuh"

// Brings the matrix of `element(row, column)` into a panel. Lanes lie along its rows if that is how
// the elements lie in memory.
template <int rows, bool along_rows, class Element> struct ElementLoader {
    static constexpr int passes = rows * panel_depth / plain_threads;
    Element element;
    float held[passes];

    static DEVICE int row(int pass) {
        const int at = threadIdx.x + pass * plain_threads;
        return along_rows ? at % rows : at / panel_depth;
    }
    static DEVICE int column(int pass) {
        const int at = threadIdx.x + pass * plain_threads;
        return along_rows ? at / rows : at % panel_depth;
    }

    DEVICE void fetch(int first, int depth) {
        UNROLL for (int pass = 0; pass < passes; pass++) {
            held[pass] =
                first + column(pass) < depth ? element(row(pass), first + column(pass)) : 0;
        }
    }

    DEVICE void publish(Panel<rows> &panel) const {
        UNROLL for (int pass = 0; pass < passes; pass++) {
            panel.at[row(pass)][column(pass)] = held[pass];
        }
    }
};

template <int rows, bool along_rows, class Element> DEVICE auto load_elements(Element element) {
    return ElementLoader<rows, along_rows, Element>{element};
}

template <class C> struct PlainGradients {
    using T = typename C::T;
    static constexpr int tile_slots = 32, heads = C::tile_heads, columns = C::tile_columns;
    struct Shared {
        union {
            PlainProduct<tile_slots, heads> dots;
            PlainProduct<heads, columns> dq;
            PlainProduct<tile_slots, columns> dk;
            float dweights[16][heads];
        };
        float ddots[tile_slots][heads + 1];
        const T *keys[tile_slots];
    };

    const QuerySlots<C> &slots;
    Shared &shared;
    const int first_head, first_column;
    float dq[heads / 16][columns / 16] = {}, dweights[heads / 16] = {};

    DEVICE PlainGradients(const QuerySlots<C> &own, Shared &memory, int head, int column)
        : slots(own), shared(memory), first_head(head), first_column(column) {}

    // Null past the last.
    DEVICE const T *head(int i) const {
        const T *query = static_cast<const T *>(slots.args.in.q) + slots.row * C::heads * C::width;
        return first_head + i < C::heads ? query + i64(first_head + i) * C::width : nullptr;
    }

    DEVICE float channel(const T *row, int i) const {
        return first_column + i < C::width ? load_one(row + first_column + i) : 0;
    }

    DEVICE void find_ddots(int first) {
        const weft_cuda_indexer_inputs &in = slots.args.in;
        __syncthreads();
        if (threadIdx.x < tile_slots) {
            const i64 key = slots.key(first + threadIdx.x);
            shared.keys[threadIdx.x] =
                key < 0 ? nullptr : static_cast<const T *>(in.k) + key * C::width;
        }
        __syncthreads();
        PanelLoader<T, tile_slots, C::width % 4 == 0> keys([&](int i) { return shared.keys[i]; });
        PanelLoader<T, heads, C::width % 4 == 0> query([&](int i) { return head(i); });
        float dots[tile_slots / 16][heads / 16] = {};
        shared.dots.add_to(dots, keys, query, C::width);
        const T *weights = static_cast<const T *>(in.weights) + slots.row * C::heads + first_head;
        UNROLL for (int j = 0; j < heads / 16; j++) {
            const bool exists = first_head + plain_column(j) < C::heads;
            const float weight = exists ? load_one(weights + plain_column(j)) * in.scale : 0;
            UNROLL for (int i = 0; i < tile_slots / 16; i++) {
                const float dot = dots[i][j], dscore = slots.dscore(first + plain_row(i));
                dweights[j] = fmaf(dscore, dot < 0 ? 0 : dot, dweights[j]);
                shared.ddots[plain_row(i)][plain_column(j)] = dot > 0 ? dscore * weight : 0;
            }
        }
        __syncthreads();
    }

    DEVICE void add_to_dq(int first) {
        auto ddots =
            load_elements<heads, true>([&](int h, int slot) { return shared.ddots[slot][h]; });
        auto keys = load_elements<columns, true>(
            [&](int i, int slot) { return channel(shared.keys[slot], i); });
        shared.dq.add_to(dq, ddots, keys, lesser(tile_slots, slots.used - first));
    }

    DEVICE void write_terms(int first) {
        auto ddots = load_elements<tile_slots, false>(
            [&](int slot, int h) { return shared.ddots[slot][h]; });
        auto query =
            load_elements<columns, true>([&](int i, int h) { return channel(head(h), i); });
        float terms[tile_slots / 16][columns / 16] = {};
        shared.dk.add_to(terms, ddots, query, lesser(heads, C::heads - first_head));
        UNROLL for (int at = 0; at < tile_slots / 16 * (columns / 16); at++) {
            const int i = at / (columns / 16), j = at % (columns / 16);
            const int slot = first + plain_row(i), column = first_column + plain_column(j);
            if (slot < slots.used && column < C::width)
                slots.term(slot)[column] =
                    terms[i][j] + (first_head ? slots.term(slot)[column] : 0);
        }
    }

    DEVICE void write_query() {
        UNROLL for (int at = 0; at < heads / 16 * (columns / 16); at++) {
            const int i = at / (columns / 16), j = at % (columns / 16);
            const int h = first_head + plain_row(i), column = first_column + plain_column(j);
            if (h < C::heads && column < C::width)
                store(slots.dq(h) + column, {dq[i][j]});
        }
        __syncthreads();
        UNROLL for (int j = 0; j < heads / 16; j++) {
            shared.dweights[plain_row(0)][plain_column(j)] = dweights[j];
        }
        __syncthreads();
        if (threadIdx.x >= heads)
            return;
        float total = 0;
        UNROLL for (int row = 0; row < 16; row++) {
            total += shared.dweights[row][threadIdx.x];
        }
        slots.write_dweight(first_head + threadIdx.x, total);
    }

    DEVICE void run() {
        NO_UNROLL for (int first = 0; first < slots.used; first += tile_slots) {
            find_ddots(first);
            add_to_dq(first);
            if (slots.args.terms)
                write_terms(first);
        }
        write_query();
    }
};

// It runs once even without heads or channels, since the other outputs are then zeros.
template <class C> DEVICE void indexer_plain_backward(const weft_cuda_indexer_backward_args &args) {
    __shared__ typename PlainGradients<C>::Shared shared;
    const QuerySlots<C> slots(args);
    NO_UNROLL for (int head = 0; head < greater(C::heads, 1); head += C::tile_heads) {
        NO_UNROLL for (int column = 0; column < greater(C::width, 1); column += C::tile_columns) {
            PlainGradients<C>(slots, shared, head, column).run();
        }
    }
}
