/* Finds the registers that wgmma uses, directly or through plain moves, and lists for each
 * instruction those that it touches. Slots would not do for this, since they are reused. */
#include "ptx/parser.h"

static bool is_variable(const sim_parser *parser, uint32_t reg) {
    return parser->registers.items[reg].source == SIM_FROM_POISON;
}

static bool is_of_wgmma(const sim_use *use) {
    return use->position >= SIM_OPERANDS;
}

static void watch(sim_parser *parser, uint32_t *watches, uint32_t reg) {
    if (!watches[reg] && is_variable(parser, reg))
        watches[reg] = ++parser->kernel->watch_count;
}

/* A move's source is bound just after its destination. */
static void spread_through_moves(sim_parser *parser, uint32_t *watches) {
    const sim_kernel *kernel = parser->kernel;
    for (uint32_t before = 0; before != kernel->watch_count;) {
        before = kernel->watch_count;
        for (size_t i = 0; i < parser->uses.count; i++) {
            const sim_use *use = &parser->uses.items[i];
            bool moves = use->writes && (kernel->code.items[use->insn].flags & SIM_PLAIN_MOVE);
            if (moves && (watches[use[0].reg] || watches[use[1].reg])) {
                watch(parser, watches, use[0].reg);
                watch(parser, watches, use[1].reg);
            }
        }
    }
}

static void list_touches(sim_parser *parser, const uint32_t *watches) {
    sim_kernel *kernel = parser->kernel;
    const sim_use *uses = parser->uses.items;
    *SIM_APPEND(kernel->touches) = (sim_touch){0};
    for (size_t at = 0; at < parser->uses.count;) {
        uint32_t index = uses[at].insn;
        uint32_t first = (uint32_t)kernel->touches.count;
        bool wgmma = false;
        for (; at < parser->uses.count && uses[at].insn == index; at++) {
            wgmma |= is_of_wgmma(&uses[at]);
            if (watches[uses[at].reg])
                *SIM_APPEND(kernel->touches) = (sim_touch){watches[uses[at].reg], uses[at].writes};
        }
        if (kernel->touches.count == first)
            continue;
        *SIM_APPEND(kernel->touches) = (sim_touch){0};
        if (wgmma)
            kernel->code.items[index].offset = first;
        else
            kernel->code.items[index].touches = first;
    }
}

void sim_watch_wgmma_registers(sim_parser *parser) {
    if (parser->kernel->long_operands.count == 0)
        return;
    uint32_t *watches = sim_alloc(parser->registers.count * sizeof *watches);
    for (size_t i = 0; i < parser->uses.count; i++) {
        if (is_of_wgmma(&parser->uses.items[i]))
            watch(parser, watches, parser->uses.items[i].reg);
    }
    spread_through_moves(parser, watches);
    list_touches(parser, watches);
    free(watches);
}
