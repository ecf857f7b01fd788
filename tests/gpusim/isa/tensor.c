/* ldmatrix, stmatrix and mma.sync. Lane 4g + q holds, of each 8x8 tile, row g and columns 2q and 2q
 * + 1. */
#include "isa/half.h"
#include "isa/product.h"
#include "machine/races.h"

enum { ROW_ADDRESS, TILES };
enum { AS_STORED, TRANSPOSED };

static void require_whole_warp(const sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    if (mask != SIM_ALL_LANES)
        sim_fault(warp, insn, sim_first_lane(mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "the instruction needs a warp of 32 threads");
}

static void resolve_rows(sim_warp *warp, const sim_insn *insn, uint32_t mask, int direction,
                         sim_access *access) {
    require_whole_warp(warp, insn, mask);
    u32 lanes = UINT32_MAX >> (SIM_LANES - 8 * insn->count);
    sim_request request =
        sim_request_of(warp, insn, ROW_ADDRESS, lanes, sizeof(sim_tile_row), direction);
    sim_resolve(warp, &request, access);
    if (access->shared_lanes != lanes)
        sim_fault(warp, insn, sim_first_lane(lanes & ~access->shared_lanes),
                  CUDA_ERROR_INVALID_ADDRESS_SPACE, "the row is not in shared memory");
}

static void load_matrices(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_access access;
    resolve_rows(warp, insn, mask, SIM_READS, &access);
    sim_races_read(warp, &access, SIM_WARP_READ);
    for (int tile = 0; tile < insn->count; tile++) {
        sim_tile_row rows[8];
        for (int row = 0; row < 8; row++)
            memcpy(&rows[row], access.host[8 * tile + row], sizeof(sim_tile_row));
        if (insn->variant == TRANSPOSED)
            sim_transpose(rows);
        u32 *words = sim_operand(warp, insn, TILES + tile);
        for (size_t row = 0; row < 8; row++)
            memcpy(words + 4 * row, &rows[row], sizeof(sim_tile_row));
    }
}

static void store_matrices(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_access access;
    resolve_rows(warp, insn, mask, SIM_WRITES, &access);
    sim_lane_data data;
    for (int tile = 0; tile < insn->count; tile++) {
        sim_tile_row rows[8];
        memcpy(rows, sim_operand(warp, insn, TILES + tile), sizeof rows);
        if (insn->variant == TRANSPOSED)
            sim_transpose(rows);
        for (int row = 0; row < 8; row++)
            memcpy(data.bytes[8 * tile + row], &rows[row], sizeof(sim_tile_row));
    }
    sim_races_write(warp, &access, SIM_PLAIN_WRITE, &data);
    SIM_EACH_LANE (lane, access.shared_lanes)
        memcpy(access.host[lane], data.bytes[lane], sizeof(sim_tile_row));
}

static void take_matrix_modifiers(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    sim_gather_whole_warp(decoder);
    insn->count = (uint8_t)(1 << sim_require_choice(decoder, "x1 x2 x4"));
    insn->variant = sim_take_modifier(decoder, "trans") ? TRANSPOSED : AS_STORED;
    insn->space = sim_take_choice(decoder, "shared shared::cta") >= 0 ? SIM_SHARED : SIM_GENERIC;
}

static void decode_ldmatrix(sim_decoder *decoder) {
    take_matrix_modifiers(decoder);
    sim_write_vector(decoder, TILES, decoder->insn->count, SIM_B32);
    sim_read_address(decoder, ROW_ADDRESS);
}

static void decode_stmatrix(sim_decoder *decoder) {
    sim_require_target(decoder, 90);
    take_matrix_modifiers(decoder);
    sim_read_address(decoder, ROW_ADDRESS);
    sim_read_vector(decoder, TILES, decoder->insn->count, SIM_B32);
}

enum { D = 0, A = 4, B = 8, C = 10 };

/* Eight lanes: two rows of A, C or D, or two columns of B. */
typedef f32 octet __attribute__((vector_size(32), may_alias));
enum { OCTETS = SIM_LANES / 8 };

/* Gives every lane the value of the lane at place `q` of its own four. */
#define SPREAD(vector, q) \
    __builtin_shufflevector(vector, vector, q, q, q, q, 4 + (q), 4 + (q), 4 + (q), 4 + (q))

/* One step of k. `column` holds B's values for columns 0, 2, 4, 6 and then 1, 3, 5, 7. */
#define ACCUMULATE(sums, upper, lower, q, column)                                     \
    for (int i = 0; i < OCTETS; i++) {                                                \
        octet even = __builtin_shufflevector(column, column, 0, 1, 2, 3, 0, 1, 2, 3); \
        octet odd = __builtin_shufflevector(column, column, 4, 5, 6, 7, 4, 5, 6, 7);  \
        (sums)[0][i] += SPREAD((upper)[i], q) * even;                                 \
        (sums)[1][i] += SPREAD((upper)[i], q) * odd;                                  \
        (sums)[2][i] += SPREAD((lower)[i], q) * even;                                 \
        (sums)[3][i] += SPREAD((lower)[i], q) * odd;                                  \
    }

/* Adds the four steps of k that one half of a B register holds, without leaving the fragment
 * layout. `upper` and `lower` are the matching halves of A for rows 0-7 and 8-15. */
static inline void accumulate(octet sums[4][OCTETS], const octet *upper, const octet *lower,
                              const octet *b) {
    octet low01 = __builtin_shufflevector(b[0], b[1], 0, 8, 1, 9, 4, 12, 5, 13);
    octet high01 = __builtin_shufflevector(b[0], b[1], 2, 10, 3, 11, 6, 14, 7, 15);
    octet low23 = __builtin_shufflevector(b[2], b[3], 0, 8, 1, 9, 4, 12, 5, 13);
    octet high23 = __builtin_shufflevector(b[2], b[3], 2, 10, 3, 11, 6, 14, 7, 15);
    octet step0 = __builtin_shufflevector(low01, low23, 0, 1, 8, 9, 4, 5, 12, 13);
    octet step1 = __builtin_shufflevector(low01, low23, 2, 3, 10, 11, 6, 7, 14, 15);
    octet step2 = __builtin_shufflevector(high01, high23, 0, 1, 8, 9, 4, 5, 12, 13);
    octet step3 = __builtin_shufflevector(high01, high23, 2, 3, 10, 11, 6, 7, 14, 15);
    ACCUMULATE(sums, upper, lower, 0, step0)
    ACCUMULATE(sums, upper, lower, 1, step1)
    ACCUMULATE(sums, upper, lower, 2, step2)
    ACCUMULATE(sums, upper, lower, 3, step3)
}

static void multiply_accumulate(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    require_whole_warp(warp, insn, mask);
    warp->block->counters.tensor_instructions++;
    _Alignas(64) f32 halves[2][6][SIM_LANES]; /* A's four registers, then B's two. */
    bool bfloat = insn->source_type == SIM_BF16;
    for (int i = 0; i < 6; i++) {
        sim_widen_halves(halves[0][i], sim_operand(warp, insn, A + i), 0, bfloat);
        sim_widen_halves(halves[1][i], sim_operand(warp, insn, A + i), 16, bfloat);
    }
    if (warp->block->launch->wrong_sums & SIM_WRONG_MMA)
        memset(halves[1], 0, sizeof halves[1]);
    octet sums[4][OCTETS];
    for (int i = 0; i < 4; i++) {
        for (int part = 0; part < OCTETS; part++)
            sums[i][part] = ((const octet *)sim_operand(warp, insn, C + i))[part];
    }
    for (size_t step = 0; step < 4; step++) {
        size_t k = step / 2;
        f32(*half)[SIM_LANES] = halves[step % 2];
        accumulate(sums, (octet *)half[2 * k], (octet *)half[2 * k + 1], (octet *)half[4 + k]);
    }
    for (int i = 0; i < 4; i++) {
        for (int part = 0; part < OCTETS; part++)
            ((octet *)sim_operand(warp, insn, D + i))[part] = sums[i][part];
    }
}

static void multiply_bytes(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    require_whole_warp(warp, insn, mask);
    warp->block->counters.tensor_instructions += 2;
    warp->block->counters.fp8_instructions++;
    sim_strip a[2];
    sim_strip b;
    for (size_t i = 0; i < 4; i++)
        memcpy(&a[i % 2].lines[i / 2 * 8], sim_operand(warp, insn, A + (int)i), sizeof b / 2);
    for (size_t i = 0; i < 2; i++)
        memcpy(&b.lines[i * 8], sim_operand(warp, insn, B + (int)i), sizeof b / 2);
    sim_multiply(&(sim_product){.a = {a, insn->type, true},
                                .b = {&b, insn->source_type, true},
                                .column_strips = 1,
                                .warps = warp,
                                .warp_count = 1,
                                .addends = &insn->op[C],
                                .sums = &insn->op[D],
                                .spoiled = warp->block->launch->wrong_sums & SIM_WRONG_MMA});
}

static void decode_mma(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    bool fp8 = insn->run == multiply_bytes;
    insn->type = sim_take_type(decoder, fp8 ? SIM_FP8 : SIM_T(F16) | SIM_T(BF16));
    insn->source_type = sim_take_type(decoder, fp8 ? SIM_FP8 : 1u << insn->type);
    sim_take_type(decoder, SIM_T(F32));
    sim_require_target(decoder, fp8 ? 89 : 80);
    sim_gather_whole_warp(decoder);
    sim_write_vector(decoder, D, 4, SIM_F32);
    sim_read_vector(decoder, A, 4, SIM_B32);
    sim_read_vector(decoder, B, 2, SIM_B32);
    sim_read_vector(decoder, C, 4, SIM_F32);
}

const sim_form sim_tensor_forms[] = {
    {"ldmatrix.sync.aligned.m8n8", SIM_T(B16), "", load_matrices, .decode = decode_ldmatrix},
    {"mma.sync.aligned.m16n8k16.row.col", SIM_T(F32), "", multiply_accumulate,
     .decode = decode_mma},
    {"mma.sync.aligned.m16n8k32.row.col", SIM_T(F32), "", multiply_bytes, .decode = decode_mma},
    {"stmatrix.sync.aligned.m8n8", SIM_T(B16), "", store_matrices, .decode = decode_stmatrix},
    {0},
};
