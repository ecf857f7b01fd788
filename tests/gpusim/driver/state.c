/* The lock, reports, and the interface that tests use. */
#include "driver/driver.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <time.h>

CUresult sim_sticky_fault;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t activity = PTHREAD_COND_INITIALIZER;
static uint64_t last_activity;
static int sleepers;
static int unlocked_workers;
static sim_text kept_report;
static int communicators;

bool sim_lock(void) {
    static bool configured;
    pthread_mutex_lock(&lock);
    if (!configured) {
        configured = true;
        sim_read_environment();
    }
    return true;
}

void sim_unlock(const bool *locked) {
    (void)locked;
    pthread_mutex_unlock(&lock);
}

uint64_t sim_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

void sim_note_activity(void) {
    if (sleepers > 0) {
        last_activity = sim_nanoseconds();
        pthread_cond_broadcast(&activity);
    }
}

static bool naps;

void sim_expect_other_processes(void) {
    naps = true;
}

bool sim_await_activity(uint64_t *since) {
    uint64_t now = sim_nanoseconds();
    if (*since == 0 || unlocked_workers > 0)
        *since = now;
    if (*since < last_activity)
        *since = last_activity;
    uint64_t deadline = *since + (uint64_t)sim_config.timeout_ms * 1000000;
    if (now >= deadline)
        return false;
    if (naps && deadline > now + 1000000)
        deadline = now + 1000000;
    struct timespec until = {(time_t)(deadline / 1000000000), (long)(deadline % 1000000000)};
    sleepers++;
    pthread_cond_clockwait(&activity, &lock, CLOCK_MONOTONIC, &until);
    sleepers--;
    return true;
}

void sim_begin_unlocked(void) {
    unlocked_workers++;
    pthread_mutex_unlock(&lock);
}

void sim_end_unlocked(void) {
    pthread_mutex_lock(&lock);
    unlocked_workers--;
}

void sim_report(CUresult fault, const char *format, ...) {
    sim_text message = {.length = 0};
    va_list arguments;
    va_start(arguments, format);
    sim_text_add_list(&message, format, arguments);
    va_end(arguments);
    if (fault != CUDA_SUCCESS)
        sim_text_add(&message, "\n  (WEFT_GPUSIM_SEED=%" PRId64 ")", sim_config.seed);
    fprintf(stderr, "gpusim: %s\n", message.chars);
    if (sim_sticky_fault == CUDA_SUCCESS) {
        kept_report = message;
        sim_sticky_fault = fault;
    }
    sim_note_activity();
}

void sim_count_communicators(int change) {
    communicators += change;
}

static bool set(const char *name, const char *value) {
    SIM_LOCKED;
    return sim_apply_setting(name, value);
}

static void fail_call(const char *name, int skip, int code) {
    SIM_LOCKED;
    sim_plan_failure(name, skip, code);
}

static void judge_calls(int (*judge)(const char *function)) {
    SIM_LOCKED;
    sim_judge = judge;
}

static gpusim_holdings holdings(void) {
    SIM_LOCKED;
    gpusim_holdings held = {.communicators = (uint64_t)communicators};
    sim_count_handles(&held);
    sim_count_memory(&held);
    return held;
}

static void lose_rank(int rank, int skip, bool silent) {
    SIM_LOCKED;
    sim_plan_loss(rank, skip, silent);
}

static void lose_tma_load(int skip) {
    SIM_LOCKED;
    sim_loads_before_loss = skip;
}

static const char *report(void) {
    return kept_report.chars;
}

static void recover(void) {
    SIM_LOCKED;
    sim_drop_work(NULL);
    sim_abandon_captures(NULL);
    sim_cancel_plans();
    sim_sticky_fault = CUDA_SUCCESS;
    kept_report = (sim_text){.length = 0};
}

SIM_EXPORT const gpusim_api gpusim_control = {
    .counters = sim_read_counters,
    .reset_counters = sim_reset_counters,
    .launches_of = sim_launches_of,
    .set = set,
    .fail_call = fail_call,
    .judge_calls = judge_calls,
    .holdings = holdings,
    .lose_rank = lose_rank,
    .lose_tma_load = lose_tma_load,
    .report = report,
    .recover = recover,
};
