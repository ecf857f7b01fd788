/* Packs a kernel's thousands of registers into a few hundred slots, so that a warp's state stays
 * in the host's cache. Liveness also finds the registers that may be read before they are
 * written, which are the only ones worth poisoning. */
#include "ptx/parser.h"

#define NONE UINT32_MAX

typedef struct lifetime {
    uint32_t first; /* Instructions; NONE for a register that is never mentioned. */
    uint32_t last;
    uint32_t bit;        /* Its place in the sets; NONE if no value ever crosses blocks. */
    uint32_t written_in; /* The block that last overwrote it, during a scan. */
    uint32_t next_starting;
    uint32_t next_ending;
    uint32_t next_free;
    uint32_t slot;
} lifetime;

typedef struct analysis {
    sim_parser *parser;
    const sim_kernel *kernel;
    lifetime *lives;
    uint32_t *block_of; /* By instruction. */
    uint32_t *block_start;
    uint32_t blocks;
    SIM_LIST(uint32_t) crossing; /* Registers, by bit. */
    size_t words;                /* In each block's set. */
    uint64_t *live_in;
    uint64_t *live_out;
    uint64_t *overwritten;
} analysis;

static const uint32_t *branch_table(const sim_kernel *kernel, const sim_insn *insn) {
    return &kernel->branch_tables.items[insn->offset];
}

static void find_blocks(analysis *flow) {
    size_t count = flow->kernel->code.count;
    bool *starts = sim_alloc(count + 1);
    starts[0] = true;
    for (size_t i = 0; i < count; i++) {
        const sim_insn *insn = &flow->kernel->code.items[i];
        if (insn->flow == SIM_BRANCH) {
            starts[insn->offset] = true;
        } else if (insn->flow == SIM_INDEXED_BRANCH) {
            const uint32_t *table = branch_table(flow->kernel, insn);
            for (uint32_t target = 1; target <= table[0]; target++)
                starts[table[target]] = true;
        } else if (insn->flow != SIM_EXIT) {
            continue;
        }
        starts[i + 1] = true;
    }
    flow->block_of = sim_alloc(count * sizeof(uint32_t));
    flow->block_start = sim_alloc((count + 1) * sizeof(uint32_t));
    for (uint32_t i = 0; i < count; i++) {
        if (starts[i])
            flow->block_start[flow->blocks++] = i;
        flow->block_of[i] = flow->blocks - 1;
    }
    flow->block_start[flow->blocks] = (uint32_t)count;
    free(starts);
}

static void extend(lifetime *life, uint32_t insn) {
    if (life->first == NONE || insn > life->last)
        life->last = insn;
    if (insn < life->first)
        life->first = insn;
}

static void set_bit(const analysis *flow, uint64_t *sets, uint32_t block, uint32_t bit) {
    sets[block * flow->words + bit / 64] |= UINT64_C(1) << bit % 64;
}

static void note_read(analysis *flow, const sim_use *use) {
    lifetime *life = &flow->lives[use->reg];
    uint32_t block = flow->block_of[use->insn];
    bool variable = flow->parser->registers.items[use->reg].source == SIM_FROM_POISON;
    if (!variable || life->written_in == block)
        return;
    if (flow->live_in) {
        set_bit(flow, flow->live_in, block, life->bit);
    } else if (life->bit == NONE) {
        life->bit = (uint32_t)flow->crossing.count;
        *SIM_APPEND(flow->crossing) = use->reg;
    }
}

static void note_overwrite(analysis *flow, const sim_use *use) {
    lifetime *life = &flow->lives[use->reg];
    life->written_in = flow->block_of[use->insn];
    if (flow->overwritten && life->bit != NONE)
        set_bit(flow, flow->overwritten, life->written_in, life->bit);
}

/* The first scan numbers the registers that cross blocks; the second fills in their sets. */
static void scan_uses(analysis *flow) {
    const sim_use *uses = flow->parser->uses.items;
    size_t count = flow->parser->uses.count;
    for (size_t reg = 0; reg < flow->parser->registers.count; reg++)
        flow->lives[reg].written_in = NONE;
    for (size_t begin = 0, end = 0; begin < count; begin = end) {
        for (; end < count && uses[end].insn == uses[begin].insn; end++) {
            extend(&flow->lives[uses[end].reg], uses[end].insn);
            if (!uses[end].writes || uses[end].position >= SIM_OPERANDS) /* wgmma adds in place. */
                note_read(flow, &uses[end]);
        }
        for (size_t i = begin; i < end; i++) {
            if (uses[i].writes && !uses[i].guarded)
                note_overwrite(flow, &uses[i]);
        }
    }
}

static void add_successor(analysis *flow, uint32_t block, uint32_t insn) {
    const uint64_t *needed = &flow->live_in[flow->block_of[insn] * flow->words];
    for (size_t word = 0; word < flow->words; word++)
        flow->live_out[block * flow->words + word] |= needed[word];
}

static bool update_block(analysis *flow, uint32_t block, const bool *always_taken) {
    uint32_t end = flow->block_start[block + 1];
    const sim_insn *last = &flow->kernel->code.items[end - 1];
    if (last->flow == SIM_BRANCH)
        add_successor(flow, block, (uint32_t)last->offset);
    if (last->flow == SIM_INDEXED_BRANCH) {
        const uint32_t *table = branch_table(flow->kernel, last);
        for (uint32_t target = 1; target <= table[0]; target++)
            add_successor(flow, block, table[target]);
    }
    bool jumps =
        last->flow == SIM_BRANCH || last->flow == SIM_INDEXED_BRANCH || last->flow == SIM_EXIT;
    if (!jumps || !always_taken[end - 1])
        add_successor(flow, block, end);

    uint64_t added = 0;
    for (size_t at = block * flow->words; at < (block + 1) * flow->words; at++) {
        uint64_t passing = flow->live_out[at] & ~flow->overwritten[at];
        added |= passing & ~flow->live_in[at];
        flow->live_in[at] |= passing;
    }
    return added != 0;
}

static void solve_liveness(analysis *flow) {
    bool *always_taken = sim_alloc(flow->kernel->code.count);
    for (size_t i = 0; i < flow->parser->uses.count; i++) {
        const sim_use *use = &flow->parser->uses.items[i];
        always_taken[use->insn] = !use->guarded && !flow->kernel->code.items[use->insn].guard_flip;
    }
    for (bool changed = true; changed;) {
        changed = false;
        for (uint32_t block = flow->blocks; block-- > 0;)
            changed |= update_block(flow, block, always_taken);
    }
    free(always_taken);
}

static void extend_set(analysis *flow, const uint64_t *sets, uint32_t block, uint32_t insn) {
    for (size_t word = 0; word < flow->words; word++) {
        for (uint64_t bits = sets[block * flow->words + word]; bits; bits &= bits - 1) {
            uint32_t reg = flow->crossing.items[word * 64 + (size_t)__builtin_ctzll(bits)];
            extend(&flow->lives[reg], insn);
        }
    }
}

static void find_lifetimes(analysis *flow) {
    scan_uses(flow);
    flow->words = flow->crossing.count / 64 + 1;
    size_t bytes = flow->blocks * flow->words * sizeof(uint64_t);
    flow->live_in = sim_alloc(bytes);
    flow->live_out = sim_alloc(bytes);
    flow->overwritten = sim_alloc(bytes);
    scan_uses(flow);
    solve_liveness(flow);
    for (uint32_t block = 0; block < flow->blocks; block++) {
        extend_set(flow, flow->live_in, block, flow->block_start[block]);
        extend_set(flow, flow->live_out, block, flow->block_start[block + 1] - 1);
    }
}

static uint32_t new_slot(sim_kernel *kernel, sim_width width) {
    uint32_t slot = kernel->slots;
    kernel->slots += width == SIM_WIDE ? 2 : 1;
    return slot;
}

/* A linear scan. A slot is free again only after the last instruction that mentions it, and is
 * reused only at the same width. */
static void pack(analysis *flow) {
    sim_kernel *kernel = flow->parser->kernel;
    const sim_register *registers = flow->parser->registers.items;
    lifetime *lives = flow->lives;
    size_t list_bytes = kernel->code.count * sizeof(uint32_t);
    uint32_t *starting = memset(sim_alloc(list_bytes), 0xFF, list_bytes);
    uint32_t *ending = memset(sim_alloc(list_bytes), 0xFF, list_bytes);
    kernel->slots = 2; /* Where results that nobody wants go. */
    for (uint32_t reg = 0; reg < flow->parser->registers.count; reg++) {
        lifetime *life = &lives[reg];
        if (life->first != NONE && registers[reg].source != SIM_FROM_POISON) {
            life->slot = new_slot(kernel, registers[reg].width);
        } else if (life->first != NONE) {
            life->next_starting = starting[life->first];
            starting[life->first] = reg;
            life->next_ending = ending[life->last];
            ending[life->last] = reg;
        }
    }
    uint32_t dead[SIM_WIDTHS] = {NONE, NONE, NONE};
    for (size_t insn = 0; insn < kernel->code.count; insn++) {
        for (uint32_t reg = starting[insn]; reg != NONE; reg = lives[reg].next_starting) {
            sim_width width = registers[reg].width;
            uint32_t donor = dead[width];
            lives[reg].slot = donor == NONE ? new_slot(kernel, width) : lives[donor].slot;
            dead[width] = donor == NONE ? NONE : lives[donor].next_free;
        }
        for (uint32_t reg = ending[insn]; reg != NONE; reg = lives[reg].next_ending) {
            lives[reg].next_free = dead[registers[reg].width];
            dead[registers[reg].width] = reg;
        }
    }
    free(starting);
    free(ending);
}

static void list_presets(analysis *flow) {
    for (size_t reg = 0; reg < flow->parser->registers.count; reg++) {
        const sim_register *known = &flow->parser->registers.items[reg];
        const lifetime *life = &flow->lives[reg];
        bool live_on_entry =
            life->bit != NONE && (flow->live_in[life->bit / 64] >> life->bit % 64 & 1);
        if (life->first != NONE && (known->source != SIM_FROM_POISON || live_on_entry))
            *SIM_APPEND(flow->parser->kernel->presets) =
                (sim_preset){known->value, (uint16_t)life->slot, known->width, known->source};
    }
}

void sim_assign_slots(sim_parser *parser) {
    sim_kernel *kernel = parser->kernel;
    analysis flow = {.parser = parser, .kernel = kernel};
    size_t bytes = parser->registers.count * sizeof(lifetime);
    flow.lives = memset(sim_alloc(bytes), 0xFF, bytes);
    find_blocks(&flow);
    find_lifetimes(&flow);
    pack(&flow);
    list_presets(&flow);
    for (size_t i = 0; i < parser->uses.count; i++) {
        const sim_use *use = &parser->uses.items[i];
        sim_insn *insn = &kernel->code.items[use->insn];
        uint16_t slot = (uint16_t)flow.lives[use->reg].slot;
        if (use->position < SIM_OPERANDS)
            insn->op[use->position] = slot;
        else
            kernel->long_operands.items[insn->long_operands + use->position - SIM_OPERANDS] = slot;
    }
    free(flow.lives);
    free(flow.block_of);
    free(flow.block_start);
    free(flow.crossing.items);
    free(flow.live_in);
    free(flow.live_out);
    free(flow.overwritten);
    if (kernel->slots > UINT16_MAX)
        sim_refuse(parser, "the kernel keeps too many registers alive at once");
}
