/* wgmma. The four warps of a warpgroup meet at each product, and the last to come computes it.
 * The checks then keep its registers and its shared memory untouched until the wait that covers
 * it, so the result is the one that any later moment would give. */
#include "isa/product.h"
#include "machine/async_races.h"

#include <inttypes.h>
#include <stdio.h>

enum { A_DESCRIPTOR, B_DESCRIPTOR, KEEPS_SUMS };
enum { A_IN_REGISTERS = 1, A_TRANSPOSED = 2, B_TRANSPOSED = 4 }; /* Bits of the variant. */
enum { A_STRIPS = 8, MOST_B_STRIPS = 32, A_REGISTERS = 4 };

static _Noreturn void illegal(const sim_warp *warp, const sim_insn *insn, const char *what) {
    sim_fault(warp, insn, 0, CUDA_ERROR_ILLEGAL_INSTRUCTION, "%s", what);
}

static u64 descriptor_of(const sim_warp *group, const sim_insn *insn, int position) {
    u64 descriptor = get_u64(sim_operand(group, insn, position), 0);
    u32 differences = 0;
    for (const sim_warp *warp = group; warp < group + SIM_GROUP_WARPS; warp++) {
        const u32 *words = sim_operand(warp, insn, position);
        SIM_EVERY_LANE (lane)
            differences |= (words[lane] ^ (u32)descriptor) |
                           (words[SIM_LANES + lane] ^ (u32)(descriptor >> 32));
    }
    if (differences)
        illegal(group, insn, "the threads of the warpgroup give different descriptors");
    if (descriptor >> 62 == 0 || (descriptor >> 49 & 7))
        sim_fault(group, insn, 0, CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "descriptor 0x%016" PRIx64
                  " has no swizzle or has a base offset, which no case calibrates",
                  descriptor);
    return descriptor;
}

static u32 field_at(u64 descriptor, int bit) {
    return (u32)(descriptor >> bit & 0x3FFF) << 4;
}

/* The address of each line of each strip. */
static void locate_lines(u32 *restrict addresses, u64 descriptor, u32 strips, bool k_major) {
    u32 width = 256 >> (descriptor >> 62);
    u32 leading = field_at(descriptor, 16);
    u32 stride = field_at(descriptor, 32);
    u32 within[SIM_STRIP_LINES];
    for (u32 line = 0; line < SIM_STRIP_LINES; line++)
        within[line] = line % 8 * width + line / 8 * (k_major ? SIM_LINE_BYTES : stride);
    for (u32 strip = 0; strip < strips; strip++) {
        u32 along = strip * SIM_LINE_BYTES;
        u32 start = field_at(descriptor, 0) +
                    (k_major ? strip * stride : along / width * leading + along % width);
        for (u32 line = 0; line < SIM_STRIP_LINES; line++)
            *addresses++ = sim_swizzle(start + within[line], width);
    }
}

static void fetch_from_shared(sim_warp *group, const sim_insn *insn, int position, u32 count,
                              bool k_major, sim_strip *restrict strips) {
    sim_block *block = group->block;
    u32 addresses[MOST_B_STRIPS * SIM_STRIP_LINES];
    u32 lines = count * SIM_STRIP_LINES;
    locate_lines(addresses, descriptor_of(group, insn, position), count, k_major);
    u32 furthest = 0;
    for (u32 i = 0; i < lines; i++) {
        u32 offset = addresses[i] - SIM_SHARED_START;
        furthest = offset > furthest ? offset : furthest;
    }
    sim_check_shared_range(group, insn, 0, furthest + SIM_SHARED_START, SIM_LINE_BYTES, 1);
    sim_races_wgmma_reads(&(sim_issuer){group, insn, 0}, addresses, lines);
    const uint8_t *shared = block->shared;
    for (u32 i = 0; i < lines; i++)
        memcpy((sim_tile_row *)strips + i, shared + addresses[i], SIM_LINE_BYTES);
    block->counters.shared_bytes_read += (u64)lines * SIM_LINE_BYTES;
}

static void fetch_from_registers(const sim_warp *group, const uint16_t *slots, sim_strip *strips) {
    for (size_t member = 0; member < SIM_GROUP_WARPS; member++) {
        for (size_t i = 0; i < A_REGISTERS; i++)
            memcpy(&strips[2 * member + i % 2].lines[i / 2 * 8],
                   group[member].registers + (size_t)slots[i] * SIM_LANES, SIM_LANES * sizeof(u32));
    }
}

static bool keeps_sums(const sim_warp *group, const sim_insn *insn) {
    u32 keeps = sim_predicate(group, insn, KEEPS_SUMS) & 1 ? SIM_ALL_LANES : 0;
    for (int member = 0; member < SIM_GROUP_WARPS; member++) {
        if (sim_predicate(&group[member], insn, KEEPS_SUMS) != keeps)
            illegal(group, insn, "the threads of the warpgroup disagree on scale-d");
    }
    return keeps;
}

static void multiply(sim_warp *group, const sim_insn *insn) {
    sim_block *block = group->block;
    const uint16_t *slots = &block->kernel->long_operands.items[insn->long_operands];
    sim_strip a[A_STRIPS];
    sim_strip b[MOST_B_STRIPS];
    sim_product product = {.a = {a, insn->type, !(insn->variant & A_TRANSPOSED)},
                           .b = {b, insn->source_type, !(insn->variant & B_TRANSPOSED)},
                           .column_strips = insn->count,
                           .warps = group,
                           .warp_count = SIM_GROUP_WARPS,
                           .addends = keeps_sums(group, insn) ? slots : NULL,
                           .sums = slots,
                           .spoiled = block->launch->wrong_sums & SIM_WRONG_WGMMA};
    if (insn->variant & A_IN_REGISTERS)
        fetch_from_registers(group, slots + (size_t)4 * insn->count, a);
    else
        fetch_from_shared(group, insn, A_DESCRIPTOR, A_STRIPS, product.a.k_major, a);
    fetch_from_shared(group, insn, B_DESCRIPTOR, insn->count, product.b.k_major, b);
    sim_multiply(&product);

    bool fp8 = sim_type_bytes(insn->type) == 1;
    u64 work = (u64)SIM_GROUP_WARPS * insn->count * (fp8 ? 2 : 1);
    block->counters.wgmma_instructions++;
    block->counters.fp8_instructions += fp8;
    block->counters.wgmma_work += work;
    block->counters.tensor_instructions += work;
}

static sim_warp *warpgroup_of(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u32 first = warp->index / SIM_GROUP_WARPS * SIM_GROUP_WARPS;
    if (mask != SIM_ALL_LANES || first + SIM_GROUP_WARPS > warp->block->warp_count)
        illegal(warp, insn, "the instruction needs a warpgroup of 128 threads");
    return &warp->block->warps[first];
}

static void meet_and_multiply(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_block *block = warp->block;
    sim_warp *group = warpgroup_of(warp, insn, mask);
    sim_hand_registers_to_wgmma(warp, insn);
    warp->blocked_at = insn;
    block->runnable_warps &= ~sim_lane_bit[warp->index];
    for (int member = 0; member < SIM_GROUP_WARPS; member++) {
        if (group[member].blocked_at != insn)
            return;
    }
    multiply(group, insn);
    for (int member = 0; member < SIM_GROUP_WARPS; member++) {
        group[member].blocked_at = NULL;
        block->runnable_warps |= sim_lane_bit[group[member].index];
    }
}

static void fence(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    warpgroup_of(warp, insn, mask);
    sim_sync_lanes(warp, mask);
    warp->wgmma.fences++;
}

static void commit_group(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    warpgroup_of(warp, insn, mask);
    sim_sync_lanes(warp, mask);
    warp->wgmma.commit_times[++warp->wgmma.committed % SIM_WGMMA_GROUPS] = warp->block->races.now;
}

/* insn->offset is how many of the newest groups may stay in flight. */
static void wait_group(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    warpgroup_of(warp, insn, mask);
    sim_sync_lanes(warp, mask);
    sim_wgmma_groups *groups = &warp->wgmma;
    if (groups->committed - groups->retired <= insn->offset)
        return;
    groups->retired = groups->committed - (u32)insn->offset;
    sim_await_actor(warp, sim_actor(warp->block, SIM_WGMMA_AGENT, warp->index / SIM_GROUP_WARPS),
                    groups->commit_times[groups->retired % SIM_WGMMA_GROUPS]);
}

static void decode_protocol(sim_decoder *decoder) {
    sim_require_hopper(decoder);
    sim_gather_whole_warp(decoder);
}

static void decode_wait(sim_decoder *decoder) {
    decode_protocol(decoder);
    decoder->insn->offset = sim_read_count(decoder);
    if (decoder->insn->offset >= SIM_WGMMA_GROUPS)
        sim_refuse(decoder->parser, "too many groups stay in flight");
}

static void take_shape(sim_decoder *decoder) {
    for (int strips = 1; strips <= MOST_B_STRIPS; strips++) {
        char shape[32];
        snprintf(shape, sizeof shape, "m64n%dk%d", 8 * strips,
                 sim_type_bytes(decoder->insn->type) == 1 ? 32 : 16);
        if (sim_take_modifier(decoder, shape)) {
            decoder->insn->count = (uint8_t)strips;
            return;
        }
    }
    sim_refuse(decoder->parser, "unknown shape");
}

static void take_transposition(sim_decoder *decoder, uint8_t bit) {
    uint32_t transposed = sim_read_count(decoder);
    if (transposed > 1)
        sim_refuse(decoder->parser, "a transposition is 0 or 1");
    decoder->insn->variant |= transposed ? bit : 0;
}

static void decode_product(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    sim_require_hopper(decoder);
    insn->flow = SIM_BARRIER;
    insn->type = sim_take_type(decoder, SIM_T(F16) | SIM_T(BF16) | SIM_FP8);
    bool fp8 = sim_type_bytes(insn->type) == 1;
    insn->source_type = sim_take_type(decoder, fp8 ? SIM_FP8 : 1u << insn->type);
    take_shape(decoder);

    sim_update_long_vector(decoder, (size_t)4 * insn->count);
    if (sim_next_vector_length(decoder)) {
        insn->variant |= A_IN_REGISTERS;
        sim_read_long_vector(decoder, A_REGISTERS);
    } else {
        sim_read(decoder, A_DESCRIPTOR, SIM_B64);
    }
    sim_read(decoder, B_DESCRIPTOR, SIM_B64);
    sim_read(decoder, KEEPS_SUMS, SIM_PRED);
    for (int factor = 0; factor < 2; factor++) {
        if (!sim_accept(decoder->parser, "1"))
            sim_refuse(decoder->parser, "no case calibrates a scale other than 1");
        sim_accept(decoder->parser, ",");
    }
    if (!fp8 && !(insn->variant & A_IN_REGISTERS))
        take_transposition(decoder, A_TRANSPOSED);
    if (!fp8)
        take_transposition(decoder, B_TRANSPOSED);
}

const sim_form sim_wgmma_forms[] = {
    {"wgmma.mma_async.sync.aligned", SIM_T(F32), "", meet_and_multiply, .decode = decode_product},
    {"wgmma.fence.sync.aligned", SIM_UNTYPED, "", fence, .decode = decode_protocol},
    {"wgmma.commit_group.sync.aligned", SIM_UNTYPED, "", commit_group, .decode = decode_protocol},
    {"wgmma.wait_group.sync.aligned", SIM_UNTYPED, "", wait_group, .decode = decode_wait},
    {0},
};
