/* Takes one rank through its steps, on the compute queue and the transfer queue. */
#include "runtime/execute.h"

#include "runtime/courier.h"
#include "runtime/group.h"
#include "runtime/staging.h"
#include "runtime/timeline.h"

typedef struct executor {
    const weft_run *run;
    const weft_plan *plan;
    weft_context *context;
    const weft_backend *backend;
    int rank;
    weft_program *program;
    weft_handover handover;
    bool is_capturing;
    weft_timeline timeline;
    weft_site compute, side; /* A device's transfers go to a second queue, */
    weft_courier *courier;   /* and the host's to a thread. */
    /* Counts of the program's transfers. A backward call skips those of the forward call. */
    size_t skipped, started, awaited;
} executor;

static weft_status clear_faults(const executor *e) {
    weft_program *program = e->program;
    size_t bytes = program->fault_count * sizeof(weft_fault);
    if (program->faults_dirty && bytes) {
        memset(program->faults, 0, bytes);
        WEFT_RETURN_IF(e->backend->write(e->context->rank[e->rank].device, program->fixed,
                                         program->faults, (int64_t)bytes));
    }
    program->faults_dirty = true;
    return WEFT_OK;
}

static weft_status explain_fault(const executor *e, const weft_node *node, weft_fault fault) {
    WEFT_EXPECT(fault.raised != WEFT_FAULT_STALLED, WEFT_E_DEVICE,
                "its kernel gave up waiting on a barrier, so its result is wrong");
    weft_call call;
    weft_node_call(e->plan->graph, node, e->rank, e->context->ranks, &call);
    return node->op->explain_fault(&call, fault.index);
}

static weft_status report_faults(const executor *e) {
    for (size_t i = 0; e->program->fault_count && i < e->program->step_count; i++) {
        const weft_node *node = e->program->steps[i].node;
        if (e->program->faults[i].raised)
            return weft_node_wrap(explain_fault(e, node, e->program->faults[i]), e->plan->graph,
                                  node);
    }
    e->program->faults_dirty = false;
    return WEFT_OK;
}

static weft_status mark(executor *e, weft_span_kind kind, const weft_step *step) {
    return weft_timeline_mark(&e->timeline.compute, &e->compute, (weft_span){kind, step});
}

static weft_status open_transfer_queue(executor *e) {
    weft_rank *rank = &e->context->rank[e->rank];
    if (e->program->transfer_count == 0)
        return WEFT_OK;
    if (!weft_on_host(e->context))
        return e->backend->side_queue(e->compute.queue, &e->side.queue);
    if (!rank->courier)
        WEFT_RETURN_IF(weft_courier_create(!e->context->funneled, &rank->courier));
    e->courier = rank->courier;
    return WEFT_OK;
}

static weft_status run_transfer(void *user, size_t number, bool background) {
    executor *e = user;
    const weft_step *step = e->program->transfers[e->skipped + number];
    weft_site site = e->courier ? e->compute : e->side;
    site.background = background;
    WEFT_RETURN_IF(weft_timeline_mark(&e->timeline.transfers, &site, (weft_span){WEFT_SPAN_IDLE}));
    weft_status status = weft_step_run(&site, step);
    if (status &&
        !e->is_capturing) /* The peers need not wait until this rank's computation notices. */
        e->context->collectives->abort(e->context->group);
    WEFT_RETURN_IF(status);
    return weft_timeline_mark(&e->timeline.transfers, &site, (weft_span){WEFT_SPAN_STEP, step});
}

/* A transfer follows all earlier computations, which may have used the memory of its result. */
static weft_status start_transfer(executor *e) {
    size_t number = e->started++ - e->skipped;
    if (e->courier) {
        weft_courier_post(e->courier, run_transfer, e);
        return WEFT_OK;
    }
    WEFT_RETURN_IF(e->backend->signal(e->compute.queue, 0));
    WEFT_RETURN_IF(e->backend->await(e->side.queue, e->compute.queue, 0));
    WEFT_RETURN_IF(run_transfer(e, number, false));
    return e->backend->signal(e->side.queue, number);
}

static weft_status await_transfers(executor *e, size_t count) {
    for (; e->awaited < count; e->awaited++) {
        size_t number = e->awaited - e->skipped;
        if (!e->courier)
            WEFT_RETURN_IF(e->backend->await(e->compute.queue, e->side.queue, number));
        else if (!weft_courier_await(e->courier, number + 1))
            return weft_courier_end(e->courier);
        WEFT_RETURN_IF(mark(e, WEFT_SPAN_WAIT, e->program->transfers[e->awaited]));
    }
    return WEFT_OK;
}

/* A copy to pageable memory blocks, and would do so for ever behind a lost peer. This wait ends. */
static weft_status await_peers(const executor *e) {
    const weft_collectives *collectives = e->context->collectives;
    if (!e->plan->communicates || !collectives->finish)
        return WEFT_OK;
    weft_meeting meeting =
        weft_meeting_of(e->context, e->rank, "the wait for the collectives", NULL);
    return collectives->finish(&meeting);
}

static weft_status run_step(executor *e, const weft_step *step) {
    WEFT_RETURN_IF(weft_check_cancelled(e->context));
    WEFT_RETURN_IF(await_transfers(e, step->awaits));
    if (step->node->overlap)
        return start_transfer(e);
    for (int port = 0; port < WEFT_MAX_INPUTS; port++)
        if (weft_timeline_wants(&e->timeline, step->node, port)) {
            WEFT_RETURN_IF(await_peers(e));
            WEFT_RETURN_IF(weft_timeline_save(&e->timeline, step->node->in[port],
                                              weft_step_input(&e->compute, step, port)));
        }
    WEFT_RETURN_IF(weft_step_run(&e->compute, step));
    return mark(e, WEFT_SPAN_STEP, step);
}

static weft_status run_steps(executor *e) {
    const weft_program *program = e->program;
    weft_phase phase = e->run->phase;
    size_t first = phase == WEFT_BACKWARD_ONLY ? program->forward_steps : 0;
    size_t end = phase == WEFT_FORWARD_ONLY ? program->forward_steps : program->step_count;
    for (size_t i = 0; i < first; i++)
        e->skipped += program->steps[i].node->overlap > 0;
    e->started = e->awaited = e->skipped;
    WEFT_RETURN_IF(open_transfer_queue(e));
    for (size_t i = first; i < end; i++)
        WEFT_RETURN_IF(run_step(e, &program->steps[i]));
    return await_transfers(e, e->started);
}

static weft_status replay_steps(const executor *e, weft_capture *capture) {
    WEFT_RETURN_IF(weft_check_cancelled(e->context));
    weft_staging_exchange(capture, &e->handover.inputs);
    return e->backend->capturer->replay(e->compute.queue, capture);
}

/* `capture` is null for a direct run. */
static weft_status run_program(executor *e, weft_capture *capture) {
    size_t first_node = e->run->phase == WEFT_BACKWARD_ONLY ? e->plan->forward_nodes : 0;
    WEFT_RETURN_IF(weft_timeline_begin(&e->timeline, e->plan, e->rank, first_node));
    WEFT_RETURN_IF(mark(e, WEFT_SPAN_IDLE, NULL));
    WEFT_RETURN_IF(weft_handover_plan(e->run, e->rank, &e->handover));
    if (capture)
        weft_staging_lay_out(&e->handover);
    WEFT_RETURN_IF(weft_queue_copies(e->backend, e->compute.queue, &e->handover.inputs));
    WEFT_RETURN_IF(clear_faults(e));
    WEFT_RETURN_IF(mark(e, WEFT_SPAN_INPUTS, NULL));
    WEFT_RETURN_IF(capture ? replay_steps(e, capture) : run_steps(e));
    WEFT_RETURN_IF(await_peers(e));
    WEFT_RETURN_IF(weft_queue_copies(e->backend, e->compute.queue, &e->handover.outputs));
    return mark(e, WEFT_SPAN_OUTPUTS, NULL);
}

/* Even after a failure: queued work must not outlive the caller's tensors. */
static weft_status finish(executor *e, weft_status status) {
    if (status && e->plan->communicates)
        e->context->collectives->abort(e->context->group);
    weft_status transfers = e->courier ? weft_courier_end(e->courier) : WEFT_OK;
    status = weft_status_first(status, transfers);
    weft_status queues = e->backend->finish(e->compute.queue);
    if (status && e->side.queue)
        queues = weft_status_first(queues, e->backend->finish(e->side.queue));
    bool queues_finished = !queues;
    status = weft_status_first(status, queues);
    return weft_status_first(status, weft_timeline_end(&e->timeline, queues_finished));
}

static executor begin_execution(const weft_run *run, int member, const char *kind) {
    const weft_plan *plan = run->plan;
    weft_context *context = plan->context;
    int rank = context->first_local + member;
    const weft_ranges *ranges = context->backend->ranges ? context->backend->ranges() : NULL;
    if (ranges)
        ranges->open(kind, plan->title ? plan->title : "plan");
    return (executor){.run = run,
                      .plan = plan,
                      .context = context,
                      .backend = context->backend,
                      .rank = rank,
                      .program = &plan->programs[rank],
                      .compute = {plan, rank, context->rank[rank].queue, .ranges = ranges},
                      .side = {plan, rank, .ranges = ranges}};
}

static weft_status end_execution(executor *e, weft_status status) {
    weft_handover_release(&e->handover);
    if (e->compute.ranges)
        e->compute.ranges->close();
    return e->context->local_ranks > 1 ? weft_status_wrap(status, "rank %d", e->rank) : status;
}

weft_status weft_execute(void *user, int member) {
    const weft_run *run = user;
    weft_capture *capture = run->captures ? run->captures[member] : NULL;
    executor e = begin_execution(run, member, capture ? "replay" : "run");
    weft_status status = finish(&e, run_program(&e, capture));
    if (capture && !status)
        weft_staging_exchange(capture, &e.handover.outputs);
    WEFT_RETURN_IF(end_execution(&e, status));
    return report_faults(&e);
}

static weft_status capture_steps(executor *e, const weft_capture *capture) {
    e->compute.queue = capture->queue;
    WEFT_RETURN_IF(weft_staging_capture(e->backend, capture, &e->handover.inputs));
    WEFT_RETURN_IF(run_steps(e));
    return weft_staging_capture(e->backend, capture, &e->handover.outputs);
}

static weft_status capture_program(executor *e, weft_capture **capture) {
    const weft_capturer *capturer = e->backend->capturer;
    WEFT_RETURN_IF(weft_handover_plan(e->run, e->rank, &e->handover));
    WEFT_RETURN_IF(capturer->begin(e->context->rank[e->rank].device,
                                   weft_staging_lay_out(&e->handover), e->plan->communicates,
                                   capture));
    return capturer->end(*capture, capture_steps(e, *capture));
}

weft_status weft_execute_capture(void *user, int member) {
    const weft_run *run = user;
    executor e = begin_execution(run, member, "capture");
    e.is_capturing = true;
    weft_status status = capture_program(&e, &run->captures[member]);
    if (status && e.plan->communicates) /* A peer may be waiting for this rank's next call. */
        e.context->collectives->abort(e.context->group);
    return end_execution(&e, status);
}
