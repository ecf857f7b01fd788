/* `cross_entropy`, its gradient and `class_statistics`. */
#include "codegen/llvm/lower.h"
#include "graph/ops/rowwise.h"

#define INPUT_POINTERS(type)                                                          \
    WEFT_POINTER(type, in.logits, WEFT_SLOT_IN + WEFT_LOSS_LOGITS),                   \
        WEFT_POINTER(type, in.targets, WEFT_SLOT_IN + WEFT_LOSS_TARGETS),             \
        WEFT_POINTER(type, in.mask, WEFT_SLOT_IN + WEFT_LOSS_MASK),                   \
        WEFT_POINTER(type, in.class_weights, WEFT_SLOT_IN + WEFT_LOSS_CLASS_WEIGHTS), \
        WEFT_POINTER(type, in.fault, WEFT_SLOT_FAULT)

static cpu_loss_config loss_config(const weft_loss *loss) {
    return (cpu_loss_config){
        .classes = loss->classes, .dtype = loss->dtype, .target_dtype = loss->target_dtype};
}

static cpu_loss_inputs loss_inputs(const weft_loss *loss) {
    return (cpu_loss_inputs){.tokens = loss->tokens,
                             .ignore_index = loss->ignore_index,
                             .first_class = loss->first_class,
                             .vocabulary = loss->vocabulary};
}

/* The scratch holds the tokens' losses, then their weights. */
static weft_status total_losses(weft_lowering *lowering, const weft_loss *loss) {
    cpu_loss_total_args args = {
        .weights = weft_slot_offset(lowering->scratch_bytes / 2),
        .tokens = loss->tokens,
        .mean = loss->reduction == WEFT_REDUCE_MEAN,
    };
    static const weft_pointer pointers[] = {
        WEFT_POINTER(cpu_loss_total_args, losses, WEFT_SLOT_SCRATCH),
        WEFT_POINTER(cpu_loss_total_args, weights, WEFT_SLOT_SCRATCH),
        WEFT_POINTER(cpu_loss_total_args, loss, WEFT_SLOT_OUT + WEFT_LOSS_LOSS),
        WEFT_POINTER(cpu_loss_total_args, weight, WEFT_SLOT_OUT + WEFT_LOSS_WEIGHT),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_loss_total, WEFT_CPU_ARGS(args, pointers), .tasks = 1};
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_loss(weft_lowering *lowering) {
    weft_loss loss = weft_call_loss(lowering->call);
    bool reduces = loss.reduction != WEFT_REDUCE_NONE;
    if (reduces)
        lowering->scratch_bytes = 2 * loss.tokens * (int64_t)sizeof(float);
    cpu_loss_config config = loss_config(&loss);
    cpu_loss_args args = {
        .in = loss_inputs(&loss),
        .weights = weft_slot_offset(lowering->scratch_bytes / 2),
    };
    const weft_pointer pointers[] = {
        INPUT_POINTERS(cpu_loss_args),
        WEFT_POINTER(cpu_loss_args, losses,
                     reduces ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_LOSS_LOSS),
        WEFT_POINTER(cpu_loss_args, weights,
                     reduces ? WEFT_SLOT_SCRATCH : WEFT_SLOT_OUT + WEFT_LOSS_WEIGHT),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_loss,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, loss.tokens, 100 + 16 * cpu_vectors(loss.classes)),
    };
    WEFT_RETURN_IF(weft_cpu_emit(lowering, &launch));
    return reduces ? total_losses(lowering, &loss) : WEFT_OK;
}

weft_status weft_cpu_lower_loss_backward(weft_lowering *lowering) {
    weft_loss loss = weft_call_loss(lowering->call);
    cpu_loss_config config = loss_config(&loss);
    cpu_loss_backward_args args = {
        .in = loss_inputs(&loss),
        .seed_stride = loss.reduction == WEFT_REDUCE_NONE,
    };
    static const weft_pointer pointers[] = {
        INPUT_POINTERS(cpu_loss_backward_args),
        WEFT_POINTER(cpu_loss_backward_args, seeds, WEFT_SLOT_IN + WEFT_LOSS_SEED),
        WEFT_POINTER(cpu_loss_backward_args, tops, WEFT_SLOT_IN + WEFT_LOSS_TOP),
        WEFT_POINTER(cpu_loss_backward_args, totals, WEFT_SLOT_IN + WEFT_LOSS_TOTAL),
        WEFT_POINTER(cpu_loss_backward_args, dlogits, WEFT_SLOT_OUT),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_loss_backward,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, loss.tokens, 100 + 22 * cpu_vectors(loss.classes)),
        .workspace_bytes = cpu_vectors(loss.classes) * WEFT_VECTOR_BYTES,
    };
    return weft_cpu_emit(lowering, &launch);
}

weft_status weft_cpu_lower_class_statistics(weft_lowering *lowering) {
    weft_loss loss = weft_call_loss(lowering->call);
    cpu_loss_config config = loss_config(&loss);
    cpu_class_statistics_args args = {.in = loss_inputs(&loss)};
    static const weft_pointer pointers[] = {
        INPUT_POINTERS(cpu_class_statistics_args),
        WEFT_POINTER(cpu_class_statistics_args, tops, WEFT_SLOT_OUT + WEFT_CLASS_TOP),
        WEFT_POINTER(cpu_class_statistics_args, totals, WEFT_SLOT_OUT + WEFT_CLASS_TOTAL),
        WEFT_POINTER(cpu_class_statistics_args, picked, WEFT_SLOT_OUT + WEFT_CLASS_PICKED),
        WEFT_POINTER(cpu_class_statistics_args, weights, WEFT_SLOT_OUT + WEFT_CLASS_WEIGHT),
    };
    weft_cpu_launch launch = {
        .kernel = WEFT_CPU_class_statistics,
        WEFT_CPU_CONFIG(config),
        WEFT_CPU_ARGS(args, pointers),
        .tasks = weft_cpu_tasks(lowering, loss.tokens, 100 + 16 * cpu_vectors(loss.classes)),
    };
    return weft_cpu_emit(lowering, &launch);
}
