// Rows that a job keeps and columns that stream past them, on sm_90a: what FlashTeam is for sm_80.
// A tile of columns takes one stage of a ring for its scores' operand, and one more if its values
// lie elsewhere. See attention_tiles.cuh for the terms.
//
// Config: T, tile_rows, tile_columns, key_width, value_width and latent; mapped, if the columns may
// have tensor maps; and team, which is 2 if both consumers have the same 64 rows.
// A *plan* says what they are: keeps_keys, has_dout, mixes_forms, and Tables<ring>, a job's part of
// shared memory when `ring` tiles need tables at one time. Spare is any more that it needs.
#pragma once
#include "attention_tiles.cuh"
#include "hopper_pipeline.cuh"

constexpr int stream_registers = 56; // The producer's, which leaves a consumer 224.

template <class C, class Plan, int stage_count, int slot_count> struct StreamLayout : Plan {
    using Config = C;
    using T = typename C::T;
    static constexpr bool is_fp8 = sizeof(T) == 1;
    using Gradient = GradientOf<T>;
    static constexpr int stages = stage_count, slots = slot_count;

    static constexpr int swizzle = swizzle_for((C::key_width | C::value_width) * sizeof(T));
    template <bool of_keys, int rows>
    using Values =
        PanelTile<typename Either<of_keys, T, Gradient>::Type, rows, C::value_width, swizzle>;
    using RowScores = PanelTile<T, C::tile_rows, C::key_width, swizzle>;
    using RowValues = Values<Plan::keeps_keys, C::tile_rows>;
    using ColumnScores = PanelTile<T, C::tile_columns, C::key_width, swizzle>;
    using ColumnValues = Values<!Plan::keeps_keys, C::tile_columns>;

    static constexpr bool rows_have_values = Plan::has_dout && !(Plan::keeps_keys && C::latent);
    static constexpr bool columns_have_values = Plan::keeps_keys || !C::latent;
    static constexpr int ring = (columns_have_values ? ceil_div(stages, 2) : stages) + 1;
    // An 8-bit tile is followed by its turned form.
    static constexpr int tile_bytes = greater(ColumnScores::bytes, ColumnValues::bytes);
    static constexpr int stage_bytes = (1 + is_fp8) * tile_bytes;

    struct Message {
        typename Plan::template Tables<ring> tables;
        int tiles;    // -1 after the last job.
        int ends_job; // A job may take several messages.
    };

    struct Memory {
        char rows[RowScores::bytes + rows_have_values * RowValues::bytes];
        char columns[stages][stage_bytes];
        typename Plan::Spare spare;
        Message messages[slots];
        Ring<slots> message_ring;
        Ring<1> row_ring;
        Ring<stages> column_ring;
        Barrier landed[is_fp8 ? stages : 1]; // 8-bit stages are full only once they are turned.
        Turns turns;
    };

    static DEVICE Memory &memory() {
        return hopper_memory<Memory>();
    }

    static DEVICE void init() {
        memory().message_ring.init(producer_warps);
        memory().row_ring.init(gathered_arrivals);
        memory().column_ring.init(is_fp8 ? producer_warps : gathered_arrivals);
        for (Barrier &landed : memory().landed)
            landed.init(gathered_arrivals);
        memory().turns.init();
    }

    static DEVICE RowScores row_scores() {
        return {shared_address(memory().rows)};
    }
    static DEVICE RowValues row_values() {
        return {row_scores().address + rows_have_values * RowScores::bytes};
    }
    template <class Tile> static DEVICE Tile in_stage(u32 stage) {
        return {shared_address(memory().columns) + stage * stage_bytes};
    }

    // The tile as Weights::start_adding wants it.
    template <class Tile> static DEVICE auto for_adding(u32 stage) {
        if constexpr (is_fp8)
            return typename Tile::Turned{in_stage<Tile>(stage).address + tile_bytes};
        else
            return in_stage<Tile>(stage);
    }

    template <class Block> static DEVICE bool has_own_values(const Block &block, int tile) {
        if constexpr (!columns_have_values && Plan::mixes_forms)
            return uniform(block.has_sinks(tile));
        return columns_have_values;
    }
};

// As many stages as fit. A second message lets the producer plan ahead, and is worth a fifth stage.
template <class C, class Plan, int stages = 6, int slots = 2> DEVICE auto fit_stream() {
    using Layout = StreamLayout<C, Plan, stages, slots>;
    static_assert(stages >= 2, "the tiles do not fit in shared memory");
    if constexpr (sizeof(typename Layout::Memory) <= hopper_room || stages < 2)
        return Layout();
    else if constexpr (slots == 2 && stages <= 4)
        return fit_stream<C, Plan, stages, 1>();
    else
        return fit_stream<C, Plan, stages - 1, 2>();
}

template <class C, class Plan> using Stream = decltype(fit_stream<C, Plan>());

template <class S> class StreamProducer {
    using C = typename S::Config;
    using ColumnScores = typename S::ColumnScores;
    using ColumnValues = typename S::ColumnValues;
    static constexpr int element_bytes = sizeof(typename S::T);
    // How many 8-bit stages are left to land while the next is requested. A consumer needs two.
    static constexpr int lag = lesser(S::stages - 2, 2);

    const weft_cuda_hopper_head &head;
    Cursor<S::slots> next_message;
    Cursor<1> next_rows;
    Cursor<S::stages> next_stage, next_turned;
    int unturned = 0;
    bool turns_values = false;

    DEVICE void turn_oldest() {
        const u32 phase = next_turned.phase(), stage = next_turned.advance();
        S::memory().landed[stage].wait(phase);
        if (S::has_dout && !turns_values)
            turn<ColumnScores>(stage);
        else if (S::keeps_keys || (!S::has_dout && (turns_values || C::latent)))
            turn<ColumnValues>(stage);
        fence_async();
        S::memory().column_ring.full[stage].arrive();
        turns_values ^= S::columns_have_values;
        unturned--;
    }

    template <class Tile> static DEVICE void turn(u32 stage) {
        S::template in_stage<Tile>(stage).turn(S::template for_adding<Tile>(stage));
    }

    DEVICE void turn_all_but(int left) {
        if constexpr (S::is_fp8) {
            NO_UNROLL while (unturned > left) {
                turn_oldest();
            }
        }
    }

    // A tile with a source for every column is a box of the map, if there is one.
    template <class SourceOf> DEVICE bool is_box(SourceOf source_of) const {
        if (!C::mapped || !head.token_rows)
            return false;
        int missing = 0;
        UNROLL for (int column = 0; column < C::tile_columns; column += 32) {
            missing |= source_of(column + lane_index());
        }
        return __all_sync(all_lanes, missing >= 0);
    }

    template <class Tile, class SourceOf>
    DEVICE void fill(const void *matrix, int pitch, int map, bool box, SourceOf source_of) {
        const u32 stage = S::memory().column_ring.acquire(next_stage);
        const Tile tile = S::template in_stage<Tile>(stage);
        Barrier &landed =
            S::is_fp8 ? S::memory().landed[stage] : S::memory().column_ring.full[stage];
        if (!box)
            tile.gather(matrix, pitch * element_bytes, source_of);
        landed.arrive_after_copies();
        landed.arrive_expecting(box ? Tile::bytes : 0);
        if (box && threadIdx.x == 0) {
            const u32 first = source_of(0), token = first / head.token_rows;
            NO_UNROLL for (int panel = 0; panel < Tile::panels; panel++) {
                copy_box(tile.address + panel * Tile::panel_bytes, head.maps[map], landed,
                         panel * Tile::panel_width, first - token * head.token_rows, token, 0);
            }
        }
        unturned++;
        turn_all_but(lag);
    }

  public:
    DEVICE explicit StreamProducer(const weft_cuda_hopper_head &arguments) : head(arguments) {}

    // The tables of the next message, to fill in. They may be given up and asked for again.
    DEVICE auto &draft() {
        turn_all_but(0);
        S::memory().message_ring.empty[next_message.stage()].wait(next_message.phase() ^ 1);
        ListedJob::meet();
        return S::memory().messages[next_message.stage()].tables;
    }

    DEVICE void post(int tiles, bool ends_job = true) {
        const u32 slot = next_message.advance();
        if (threadIdx.x == 0) {
            S::memory().messages[slot].tiles = tiles;
            S::memory().messages[slot].ends_job = ends_job;
        }
        S::memory().message_ring.full[slot].arrive();
    }

    DEVICE void close() {
        draft();
        post(-1);
    }

    template <class SourceOf> DEVICE void request_rows(const Operands &from, SourceOf source_of) {
        Ring<1> &ring = S::memory().row_ring;
        ring.acquire(next_rows);
        S::row_scores().gather(from.for_scores, C::key_width * element_bytes, source_of);
        if constexpr (S::rows_have_values)
            S::row_values().gather(from.for_values, from.value_pitch * element_bytes, source_of);
        ring.full[0].arrive_after_copies();
        ring.full[0].arrive();
    }

    template <class SourceOf>
    DEVICE void request_columns(const Operands &from, bool own_values, SourceOf source_of) {
        const bool box = is_box(source_of);
        fill<ColumnScores>(from.for_scores, C::key_width, 0, box, source_of);
        if (own_values)
            fill<ColumnValues>(from.for_values, from.value_pitch, 1, box, source_of);
    }

    // Posts the draft, which is this block's, and loads its tiles unless it `gives` nothing.
    template <class Block> DEVICE void send(const Block &block, bool gives, bool ends_job = true) {
        struct Loader {
            StreamProducer &producer;
            const Block &block;

            DEVICE void request_rows() {
                producer.request_rows(block.operands(S::keeps_keys, 0),
                                      [&](int row) { return block.row_source(row); });
            }
            DEVICE void request_columns(int tile) {
                producer.request_columns(
                    block.operands(!S::keeps_keys, tile), S::has_own_values(block, tile),
                    [&](int column) { return block.column_source(tile, column); });
            }
            DEVICE void await(int) {
                ListedJob::meet();
            }
            DEVICE void add_tile(int) {}
        } loader{*this, block};
        post(gives ? block.tiles() : 0, ends_job);
        if (gives)
            walk_tiles(block, loader);
    }
};

template <class S> class StreamConsumer {
    Cursor<S::slots> next_message;
    Cursor<1> next_rows;
    Cursor<S::stages> next_stage;
    u32 turn_phase;

  public:
    const int index = consumer_index();

    DEVICE StreamConsumer() {
        turn_phase = index ^ 1;
    }

    // Of the warpgroup's 64 rows, and of this warp's 16.
    DEVICE int first_row() const {
        return S::Config::team == 1 ? 64 * index : 0;
    }
    static DEVICE int warp_row() {
        return (warp_index() - producer_warps) * 16 % S::Config::tile_rows;
    }

    // Calls `work` with each message, up to the end of a job. False if there are no more jobs.
    template <class Work> DEVICE bool each_message(Work work) {
        NO_UNROLL while (true) {
            const u32 slot = S::memory().message_ring.take(next_message);
            auto &message = S::memory().messages[slot];
            const int tiles = uniform(message.tiles);
            if (tiles < 0)
                return false;
            work(message, tiles);
            const bool ends_job = uniform(message.ends_job);
            S::memory().message_ring.release(slot);
            if (ends_job)
                return true;
        }
    }

    DEVICE void take_rows() {
        S::memory().row_ring.take(next_rows);
    }
    DEVICE void release_rows() {
        S::memory().row_ring.release(0);
    }
    DEVICE u32 take() {
        return S::memory().column_ring.take(next_stage);
    }
    DEVICE void release(u32 stage) {
        S::memory().column_ring.release(stage);
    }

    // Between taking tiles and multiplying them. The producer does it for those that it turns, and
    // the rows have landed before those.
    static DEVICE void see_copies() {
        if constexpr (!S::is_fp8)
            fence_async();
    }

    template <class Act> DEVICE void in_turn(Act act) {
        S::memory().turns.take(index, turn_phase, act);
    }

    // These two start the products of the rows with the columns in a stage.
    template <int pieces> DEVICE void start_keys(Sums (&products)[pieces], u32 stage) const {
        start_scores<S::Config::key_width>(products, S::row_scores(), first_row(),
                                           S::template in_stage<typename S::ColumnScores>(stage));
    }
    template <int pieces> DEVICE void start_values(Sums (&products)[pieces], u32 stage) const {
        start_scores<S::Config::value_width>(products, S::row_values(), first_row(),
                                             S::template in_stage<typename S::ColumnValues>(stage));
    }
};

// What the threads of one consumer hand to their likes in the other, in turns.
template <int words> struct Handover {
    uint4 lines[words / 4][warpgroup];

    template <int count> DEVICE void put(const Fragment (&fragments)[count], int first = 0) {
        UNROLL for (int i = 0; i < count; i++) {
            const u32 *at = fragments[i].at;
            lines[first + i][threadIdx.x % warpgroup] = {at[0], at[1], at[2], at[3]};
        }
    }

    template <int count> DEVICE void get(Fragment (&fragments)[count], int first = 0) const {
        UNROLL for (int i = 0; i < count; i++) {
            const uint4 line = lines[first + i][threadIdx.x % warpgroup];
            fragments[i] = {line.x, line.y, line.z, line.w};
        }
    }

    DEVICE Floats<4> &floats(int line) {
        return reinterpret_cast<Floats<4> &>(lines[line][threadIdx.x % warpgroup]);
    }
};

struct Nothing {};

// The first member's share of some channels, in whole panels.
template <class Tile> DEVICE constexpr int first_share() {
    return ceil_div(Tile::panels, 2) * Tile::panel_width;
}
