/* setmaxnreg. A block starts with its pool empty, so a warp can take only what others gave back. */
#include "isa/lanes.h"

enum { FEWEST = 24, MOST = 256, STEP = 8, PER_PROCESSOR = 65536 };
enum { TAKES, GIVES };

static void set_registers(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_block *block = warp->block;
    s32 growth = (s32)insn->offset - (s32)warp->register_limit;
    if (insn->variant == TAKES ? growth < 0 : growth > 0)
        sim_fault(warp, insn, sim_first_lane(mask), CUDA_ERROR_ILLEGAL_INSTRUCTION,
                  "it goes the wrong way from %u registers", warp->register_limit);
    if (growth > block->spare_registers) {
        sim_sleep(warp, mask);
        return;
    }
    warp->register_limit = (u32)insn->offset;
    block->spare_registers -= growth;
    block->stalls = 0;
    if (growth < 0)
        sim_wake(block, block->live_warps);
}

/* ptxas starts such a kernel with all the registers that its launch bounds allow. */
static u32 registers_at_entry(sim_parser *parser) {
    const sim_kernel *kernel = parser->kernel;
    if (kernel->max_registers)
        return (u32)sim_round_up(kernel->max_registers, STEP);
    const u32 *shape = kernel->required_block;
    u32 threads = kernel->max_threads ? kernel->max_threads : shape[0] * shape[1] * shape[2];
    if (threads == 0)
        sim_refuse(parser, "setmaxnreg needs launch bounds");
    u64 resident = sim_round_up(threads, 128) * (kernel->min_blocks ? kernel->min_blocks : 1);
    u32 share = (u32)(PER_PROCESSOR / resident) / STEP * STEP;
    return share < MOST ? share : MOST;
}

static void decode_setmaxnreg(sim_decoder *decoder) {
    sim_require_hopper(decoder);
    decoder->insn->flow = SIM_WARP_WAIT;
    u32 count = sim_read_count(decoder);
    if (count < FEWEST || count > MOST || count % STEP)
        sim_refuse(decoder->parser, "a thread cannot have %u registers", count);
    decoder->insn->offset = count;
    decoder->parser->kernel->entry_registers = registers_at_entry(decoder->parser);
}

const sim_form sim_register_pool_forms[] = {
    {"setmaxnreg.inc.sync.aligned", SIM_T(U32), "", set_registers, 0, TAKES, decode_setmaxnreg},
    {"setmaxnreg.dec.sync.aligned", SIM_T(U32), "", set_registers, 0, GIVES, decode_setmaxnreg},
    {0},
};
