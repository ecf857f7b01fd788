/* Deferred work. Nothing runs until a host thread waits; that thread then runs, one item at a
 * time and in a seeded order, whatever its wait depends on, on any device. */
#include "driver/driver.h"

/* Streams that have work queued. */
static SIM_LIST(sim_mark) busy;

struct sim_search {
    uint64_t number;
    uint64_t candidates;
    CUstream chosen;
};

CUstream sim_new_stream(CUcontext context) {
    return sim_new_handle(SIM_STREAM, sizeof(struct CUstream_st), context);
}

bool sim_is_reached(sim_mark mark) {
    return !mark.stream || mark.stream->finished >= mark.items;
}

static void append(CUstream stream, sim_work work) {
    sim_work *queued = sim_alloc(sizeof *queued);
    *queued = work;
    if (stream->first) {
        stream->last->next = queued;
    } else {
        stream->first = queued;
        SIM_APPEND(busy)->stream = stream;
    }
    stream->last = queued;
    stream->enqueued++;
    sim_note_activity();
}

static void retire_first(CUstream stream) {
    sim_work *work = stream->first;
    stream->first = work->next;
    stream->finished++;
    (work->joint ? work->joint->release : free)(work->data);
    free(work);
    for (size_t i = 0; !stream->first && i < busy.count; i++) {
        if (busy.items[i].stream == stream)
            busy.items[i] = busy.items[--busy.count];
    }
    sim_note_activity();
}

void sim_enqueue_wait(CUstream stream, sim_mark mark) {
    if (mark.stream != stream && !sim_is_reached(mark))
        append(stream, (sim_work){.after = mark});
}

/* The default stream and the blocking ones wait for each other. */
static void order_with_default(CUstream stream) {
    for (size_t i = 0, count = busy.count; !stream->non_blocking && i < count; i++) {
        CUstream other = busy.items[i].stream;
        if (other->handle.context == stream->handle.context && !other->non_blocking &&
            other->is_default != stream->is_default)
            sim_enqueue_wait(stream, (sim_mark){other, other->enqueued});
    }
}

sim_mark sim_stream_end(CUstream stream) {
    if (stream->is_default)
        order_with_default(stream);
    return (sim_mark){stream, stream->enqueued};
}

void sim_enqueue(CUstream stream, void (*run)(void *data), void *data) {
    order_with_default(stream);
    append(stream, (sim_work){.run = run, .data = data});
}

sim_mark sim_enqueue_joint(CUstream stream, const sim_joint_work *work, void *data) {
    order_with_default(stream);
    append(stream, (sim_work){.joint = work, .data = data});
    return (sim_mark){stream, stream->enqueued - 1};
}

void sim_search_stream(sim_search *search, CUstream stream) {
    static uint64_t draws;
    const sim_work *work = stream->first;
    if (!work || stream->handle.context->running || stream->searched_in == search->number)
        return;
    stream->searched_in = search->number;
    if (!sim_is_reached(work->after)) {
        sim_search_stream(search, work->after.stream);
    } else if (!work->joint || work->joint->is_ready(work->data, search)) {
        uint64_t state = sim_seed() * 0x100000001B3u + draws++;
        if (sim_random(&state) % ++search->candidates == 0)
            search->chosen = stream;
    }
}

/* Returns false if nothing that would help can run now. */
static bool run_one_item(CUstream goal) {
    static uint64_t searches;
    sim_search search = {.number = ++searches};
    sim_search_stream(&search, goal);
    for (size_t i = 0; sim_config.shuffle_streams && i < busy.count; i++) {
        if (busy.items[i].stream->handle.context == goal->handle.context)
            sim_search_stream(&search, busy.items[i].stream);
    }
    CUstream stream = search.chosen;
    if (!stream)
        return false;
    const sim_work *work = stream->first;
    if (work->run) {
        /* A kernel lets go of the lock, and must have its device to itself. */
        stream->handle.context->running = true;
        work->run(work->data);
        stream->handle.context->running = false;
    }
    if (!work->joint || work->joint->advance(work->data))
        retire_first(stream);
    return true;
}

CUresult sim_try_until(sim_mark mark) {
    while (!sim_sticky_fault && !sim_is_reached(mark)) {
        if (!run_one_item(mark.stream))
            return CUDA_ERROR_NOT_READY;
    }
    return sim_sticky_fault;
}

static void report_deadlock(void) {
    sim_text text = {.length = 0};
    for (size_t i = 0; i < busy.count; i++) {
        CUstream stream = busy.items[i].stream;
        const sim_work *work = stream->first;
        sim_text_add(&text, "\n  a stream of device %d: ", stream->handle.context->device);
        if (work->joint)
            work->joint->describe(work->data, &text);
        else if (!sim_is_reached(work->after))
            sim_text_add(&text, "waits for a stream of device %d",
                         work->after.stream->handle.context->device);
        else
            sim_text_add(&text, "has work that nobody waits for");
    }
    sim_report(CUDA_ERROR_LAUNCH_TIMEOUT, "deadlock between streams%s", text.chars);
}

CUresult sim_run_until(sim_mark mark) {
    uint64_t since = 0;
    CUresult result;
    while ((result = sim_try_until(mark)) == CUDA_ERROR_NOT_READY) {
        if (!sim_await_activity(&since))
            report_deadlock();
    }
    return result;
}

static CUstream busy_stream_of(CUcontext context) {
    static uint64_t turn;
    turn++;
    for (size_t i = 0; i < busy.count; i++) {
        CUstream stream = busy.items[(i + turn + sim_seed()) % busy.count].stream;
        if (!context || stream->handle.context == context)
            return stream;
    }
    return NULL;
}

CUresult sim_run_context(CUcontext context) {
    for (CUstream stream; (stream = busy_stream_of(context));)
        SIM_TRY(sim_run_until((sim_mark){stream, stream->enqueued}));
    return sim_sticky_fault;
}

void sim_drop_work(CUcontext context) {
    uint64_t since = 0;
    for (CUstream stream; (stream = busy_stream_of(context));) {
        if (stream->handle.context->running)
            sim_await_activity(&since);
        else
            retire_first(stream);
    }
}
