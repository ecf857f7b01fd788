/* The registers that a wgmma has in hand. Its sums are written at issue, so they travel through
 * the plain moves that a compiler leaves around it; anything else must wait for its group. */
#include "machine/machine.h"

static bool is_pending(const sim_warp *warp, uint32_t group) {
    return group > warp->wgmma.retired;
}

static const sim_touch *touches_of(const sim_warp *warp, const sim_insn *insn) {
    return &warp->block->kernel->touches.items[insn->touches];
}

static _Noreturn void misuse(const sim_warp *warp, const sim_insn *insn, const char *what) {
    sim_fault(warp, insn, sim_first_lane(warp->live), CUDA_ERROR_LAUNCH_FAILED, "%s", what);
}

void sim_check_touches(sim_warp *warp, const sim_insn *insn) {
    const sim_touch *touch = touches_of(warp, insn);
    if (insn->flags & SIM_PLAIN_MOVE) {
        sim_watch source = touch[1].watch ? warp->watches[touch[1].watch] : (sim_watch){0};
        source.held_by = 0;
        warp->watches[touch[0].watch] = source;
        return;
    }
    for (; touch->watch; touch++) {
        const sim_watch *watch = &warp->watches[touch->watch];
        if (!touch->writes && is_pending(warp, watch->summed_by))
            misuse(warp, insn, "it reads the accumulator of a wgmma in flight");
        if (touch->writes && is_pending(warp, watch->held_by))
            misuse(warp, insn, "it overwrites a register of a wgmma in flight");
    }
    for (touch = touches_of(warp, insn); touch->watch; touch++) {
        if (touch->writes)
            warp->watches[touch->watch] = (sim_watch){.needs_fence = warp->wgmma.fences + 1};
    }
}

void sim_hand_registers_to_wgmma(sim_warp *warp, const sim_insn *insn) {
    if (warp->wgmma.fences == 0)
        misuse(warp, insn, "there is no wgmma.fence before the first wgmma");
    uint32_t group = warp->wgmma.committed + 1;
    const sim_touch *touch = &warp->block->kernel->touches.items[insn->offset];
    for (; touch->watch; touch++) {
        sim_watch *watch = &warp->watches[touch->watch];
        if (watch->needs_fence > warp->wgmma.fences)
            misuse(warp, insn, "there is no wgmma.fence since one of its registers was written");
        if (is_pending(warp, watch->summed_by) && (!touch->writes || watch->width != insn->count))
            misuse(warp, insn, "it takes over the accumulator of a different wgmma in flight");
        watch->held_by = group;
        if (touch->writes) {
            watch->summed_by = group;
            watch->width = insn->count;
        }
    }
}
