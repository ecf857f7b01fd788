/* `cross_entropy`, its gradient and `class_statistics`. */
#include "codegen/nvrtc/instance.h"
#include "codegen/nvrtc/rules.h"
#include "graph/ops/rowwise.h"

static void add_inputs(weft_instance *instance, weft_cuda_loss_inputs *in, const weft_call *call,
                       const weft_loss *loss) {
    in->classes = loss->classes;
    in->first_class = loss->first_class;
    in->vocabulary = loss->vocabulary;
    in->ignore_index = loss->ignore_index;
    weft_instance_input(instance, &in->logits, WEFT_LOSS_LOGITS);
    weft_instance_indices(instance, &in->targets, call, WEFT_LOSS_TARGETS);
    weft_instance_input(instance, &in->mask, WEFT_LOSS_MASK);
    weft_instance_input(instance, &in->class_weights, WEFT_LOSS_CLASS_WEIGHTS);
    weft_instance_point(instance, &in->fault, WEFT_SLOT_FAULT, 0);
    weft_instance_type(instance, "T", loss->dtype);
}

/* The scratch memory of a reduced loss holds the tokens' losses, then their weights. */
static void point_at_token_results(weft_instance *instance, const weft_loss *loss, void *losses,
                                   void *weights) {
    weft_instance_point(instance, losses, WEFT_SLOT_SCRATCH, 0);
    weft_instance_point(instance, weights, WEFT_SLOT_SCRATCH, loss->tokens * 4);
}

static weft_status add_loss_total(weft_lowering *lowering, const weft_loss *loss) {
    weft_cuda_loss_total_args args = {.tokens = loss->tokens,
                                      .is_mean = loss->reduction == WEFT_REDUCE_MEAN};
    weft_instance instance = WEFT_INSTANCE("loss_total", args);
    lowering->scratch_bytes = loss->tokens * 8;
    point_at_token_results(&instance, loss, &args.losses, &args.weights);
    weft_instance_output(&instance, &args.loss, WEFT_LOSS_LOSS);
    weft_instance_output(&instance, &args.weight, WEFT_LOSS_WEIGHT);
    return weft_instance_launch(&instance, lowering, 1, 1, 1);
}

weft_status weft_nvrtc_lower_loss(weft_lowering *lowering) {
    weft_loss loss = weft_call_loss(lowering->call);
    bool reduced = loss.reduction != WEFT_REDUCE_NONE;
    weft_cuda_loss_args args = {0};
    weft_instance instance = WEFT_INSTANCE("token_loss", args);
    add_inputs(&instance, &args.in, lowering->call, &loss);
    if (reduced) {
        point_at_token_results(&instance, &loss, &args.losses, &args.weights);
    } else {
        weft_instance_output(&instance, &args.losses, WEFT_LOSS_LOSS);
        weft_instance_output(&instance, &args.weights, WEFT_LOSS_WEIGHT);
    }
    WEFT_RETURN_IF(weft_instance_launch(&instance, lowering, loss.tokens, 1, 1));
    return reduced ? add_loss_total(lowering, &loss) : WEFT_OK;
}

weft_status weft_nvrtc_lower_loss_backward(weft_lowering *lowering) {
    weft_loss loss = weft_call_loss(lowering->call);
    weft_cuda_loss_backward_args args = {.seed_stride = loss.reduction == WEFT_REDUCE_NONE};
    weft_instance instance = WEFT_INSTANCE("loss_backward", args);
    add_inputs(&instance, &args.in, lowering->call, &loss);
    weft_instance_input(&instance, &args.seeds, WEFT_LOSS_SEED);
    weft_instance_input(&instance, &args.tops, WEFT_LOSS_TOP);
    weft_instance_input(&instance, &args.totals, WEFT_LOSS_TOTAL);
    weft_instance_output(&instance, &args.dlogits, 0);
    return weft_instance_launch(&instance, lowering, loss.tokens, 1, 1);
}

weft_status weft_nvrtc_lower_class_statistics(weft_lowering *lowering) {
    weft_loss loss = weft_call_loss(lowering->call);
    weft_cuda_class_statistics_args args = {0};
    weft_instance instance = WEFT_INSTANCE("class_statistics", args);
    add_inputs(&instance, &args.in, lowering->call, &loss);
    weft_instance_output(&instance, &args.tops, WEFT_CLASS_TOP);
    weft_instance_output(&instance, &args.totals, WEFT_CLASS_TOTAL);
    weft_instance_output(&instance, &args.picked, WEFT_CLASS_PICKED);
    weft_instance_output(&instance, &args.weights, WEFT_CLASS_WEIGHT);
    return weft_instance_launch(&instance, lowering, loss.tokens, 1, 1);
}
