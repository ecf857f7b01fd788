/* A step: the micro-batches add their gradients up, and then one update applies them. */
#include "models/host_tensor.h"
#include "models/training/trainer.h"
#include "runtime/consensus.h"

static weft_status make_room(weft_pass_plan *pass, weft_micro_shape shape) {
    if (pass->plan && memcmp(&pass->batch.shape, &shape, sizeof shape) == 0)
        return WEFT_OK;
    weft_pass_plan_release(pass);
    return weft_micro_batch_create(shape, &pass->batch);
}

/* Once the batch is filled, so that passes can be checked on it. */
static weft_status plan(weft_trainer *trainer, weft_pass_plan *pass) {
    bool learns = pass == &trainer->learning;
    weft_graph *graph = NULL;
    WEFT_RETURN_IF(weft_build_training(trainer, pass->batch.shape, learns, &graph));
    weft_compile_options options = {.size = sizeof options,
                                    .inputs = pass->batch.tensors,
                                    .input_count = pass->batch.count,
                                    .weights = trainer->weights,
                                    .gradients = learns,
                                    .recompute = learns && trainer->settings.recompute,
                                    .name = learns ? "gradients" : "validation"};
    weft_status status = weft_compile(trainer->model->context, graph, &options, &pass->plan);
    weft_graph_destroy(graph);
    return status;
}

static weft_status run_micro_batch(const weft_trainer *trainer, const weft_pass_plan *pass,
                                   double totals[WEFT_LOSS_PARTS]) {
    float sums[WEFT_LOSS_PARTS] = {0};
    weft_tensor outputs[WEFT_LOSS_PARTS];
    size_t count = 0;
    for (int part = 0; part < WEFT_LOSS_PARTS; part++)
        if (weft_loss_weight(&trainer->settings, part) > 0)
            outputs[count++] =
                weft_host_tensor_of(weft_loss_names[part], WEFT_F32, &sums[part], NULL, 0);
    WEFT_RETURN_IF(weft_plan_run_on(pass->plan, trainer->state, pass->batch.tensors,
                                    pass->batch.count, outputs, count));
    for (int part = 0; part < WEFT_LOSS_PARTS; part++)
        totals[part] += sums[part];
    return WEFT_OK;
}

/* Each sum is divided by the whole step's count, so it does not matter how the step is cut. */
static weft_status run_examples(weft_trainer *trainer, weft_pass_plan *pass,
                                const weft_example *examples, size_t count,
                                weft_step_report *report) {
    const weft_training *settings = &trainer->settings;
    WEFT_RETURN_IF(weft_trainer_check_whole(trainer));
    weft_step_size size;
    WEFT_RETURN_IF(weft_measure_step(trainer->model, examples, count, settings->micro_batch_size,
                                     settings->indexer_weight > 0, &size));
    WEFT_RETURN_IF(make_room(pass, size.shape));
    double totals[WEFT_LOSS_PARTS] = {0}, divisors[WEFT_LOSS_PARTS];
    for (int part = 0; part < WEFT_LOSS_PARTS; part++) {
        divisors[part] =
            (double)weft_max(part == WEFT_TOKEN_LOSS ? size.scored_tokens : size.tokens, 1);
        pass->batch.seeds[part] = (float)(weft_loss_weight(settings, part) *
                                          trainer->progress.loss_scale / divisors[part]);
    }
    for (size_t first = 0, rows = (size_t)size.shape.examples; first < count; first += rows) {
        weft_micro_batch_fill(&pass->batch, examples + first,
                              count - first < rows ? count - first : rows);
        pass->batch.keep = first > 0 ? 1.0F : 0.0F;
        if (!pass->plan)
            WEFT_RETURN_IF(plan(trainer, pass));
        WEFT_RETURN_IF(run_micro_batch(trainer, pass, totals));
    }
    *report = (weft_step_report){.tokens = size.tokens, .scored_tokens = size.scored_tokens};
    double *parts[] = {&report->cross_entropy, &report->balance_loss, &report->indexer_loss};
    for (int part = 0; part < WEFT_LOSS_PARTS; part++) {
        *parts[part] = totals[part] / divisors[part];
        report->loss += weft_loss_weight(settings, part) * *parts[part];
    }
    return WEFT_OK;
}

static weft_status check_report(const weft_step_report *report) {
    WEFT_EXPECT(!report || report->size >= sizeof report->size, WEFT_E_INVALID,
                "report: set the member size to the size of the struct");
    return WEFT_OK;
}

static weft_status run(weft_trainer *trainer, weft_pass_plan *pass, const weft_example *examples,
                       size_t count, weft_step_report *report) {
    weft_status status = WEFT_OK;
    weft_step_report whole;
    WEFT_TRY(check_report(report));
    WEFT_TRY(run_examples(trainer, pass, examples, count, &whole));
    if (pass == &trainer->learning) {
        WEFT_TRY(weft_optimizer_update(trainer, &whole));
        trainer->progress.examples += (int64_t)count;
    }
    if (report)
        WEFT_TRY(weft_struct_write(report, &whole, sizeof whole));
done:
    return weft_fail_together(trainer->model->context, status);
}

weft_status weft_trainer_step(weft_trainer *trainer, const weft_example *examples, size_t count,
                              weft_step_report *report) {
    WEFT_NEED(trainer && (examples || !count));
    return run(trainer, &trainer->learning, examples, count, report);
}

weft_status weft_trainer_evaluate(weft_trainer *trainer, const weft_example *examples, size_t count,
                                  weft_step_report *report) {
    WEFT_NEED(trainer && (examples || !count));
    return run(trainer, &trainer->evaluating, examples, count, report);
}
