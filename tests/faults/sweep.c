/* Trials run one after another in a forked worker, so that a crash or a hang costs only that one.
 */
#include "tests/faults/sweep.h"

#include "base/table.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

enum { TRIALS_PER_WORKER = 500, HANG_SECONDS = 60, MOST_FLAWS = 40 };

/* Shared with the worker. */
typedef struct progress {
    size_t next;
    size_t verdicts[VERDICTS];
} progress;

/* WEFT_TEST_FAULTS is "all", or how many return addresses tell one call site from another. */
static size_t site_depth(void) {
    const char *setting = getenv("WEFT_TEST_FAULTS");
    return setting ? (size_t)weft_min(strtol(setting, NULL, 10), CHAIN_LENGTH) : 2;
}

/* A site that an earlier scenario has tried is not new. */
static bool is_new_site(const call *made, size_t depth) {
    static weft_table tried;
    uintptr_t key[2 + CHAIN_LENGTH] = {(uintptr_t)made->function, (uintptr_t)made->error};
    memcpy(key + 2, made->chain, depth * sizeof *key);
    if (weft_table_get(&tried, key, sizeof key) >= 0)
        return false;
    assert_ok(weft_table_put(&tried, key, sizeof key, 0));
    return true;
}

call_list choose_targets(const scenario *subject) {
    call_list targets = {0};
    size_t depth = site_depth(), call_count = 0;
    const call *calls = listed_calls(&call_count);
    for (size_t i = 0; i < call_count; i++) {
        call target = calls[i];
        if (subject->loses_card && target.kind != DEVICE_CALL)
            continue;
        target.is_lasting = subject->loses_card;
        target.error = subject->loses_card ? LOST_CARD : target.error;
        bool is_new = is_new_site(&target, depth ? depth : CHAIN_LENGTH);
        if (is_new || !depth)
            assert_ok(WEFT_PUSH(&targets, target));
        /* Memory, room on the disk and descriptors seldom run out for just one call. */
        target.is_lasting =
            target.error == ENOMEM || target.error == ENOSPC || target.error == EMFILE;
        if (is_new && target.is_lasting)
            assert_ok(WEFT_PUSH(&targets, target));
    }
    return targets;
}

__attribute__((noreturn)) static void work(const scenario *subject, const call_list *targets,
                                           progress *shared) {
    /* cmocka would catch these, and go on to the next test in this process. */
    static const int crashes[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};
    for (size_t i = 0; i < WEFT_COUNT(crashes); i++)
        (void)signal(crashes[i], SIG_DFL);
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    size_t end =
        (size_t)weft_min((int64_t)shared->next + TRIALS_PER_WORKER, (int64_t)targets->count);
    for (bool is_spent = false; shared->next < end && !is_spent; shared->next++) {
        alarm(HANG_SECONDS);
        shared->verdicts[run_trial(subject, &targets->items[shared->next], &is_spent)]++;
#ifdef __SANITIZE_ADDRESS__
        if (shared->next + 1 == end && !is_spent) /* It also sees what LLVM holds for weft. */
            __lsan_do_leak_check();
#endif
    }
    _exit(EXIT_SUCCESS);
}

static progress supervise(const scenario *subject, const call_list *targets) {
    progress *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(shared != MAP_FAILED);
    while (shared->next < targets->count && shared->verdicts[FLAWED] < MOST_FLAWS) {
        int ending = 0;
        pid_t worker = fork();
        if (worker == 0)
            work(subject, targets, shared);
        require(worker > 0 && waitpid(worker, &ending, 0) == worker);
        if (ending != 0) {
            if (WIFSIGNALED(ending))
                print_flaw(WTERMSIG(ending) == SIGALRM ? "a hang" : strsignal(WTERMSIG(ending)),
                           &targets->items[shared->next]);
            else if (WEXITSTATUS(ending) != FLAW_STATUS)
                print_flaw("a sanitizer's report", &targets->items[shared->next]);
            shared->next++;
            shared->verdicts[FLAWED]++;
        }
    }
    progress outcome = *shared;
    munmap(shared, sizeof *shared);
    return outcome;
}

static void survives_each_fault(void **state) {
    const scenario *subject = *state;
    rehearse(subject);
    size_t call_count = 0, kinds[CALL_KINDS] = {0};
    listed_calls(&call_count);
    call_list targets = choose_targets(subject);
    progress outcome = supervise(subject, &targets);
    for (size_t i = 0; i < targets.count; i++)
        kinds[targets.items[i].kind] += subject->loses_card || !targets.items[i].is_lasting;
    free(targets.items);
    print_message("%zu memory, %zu file and %zu device calls of %zu in %zu trials: %zu reported, "
                  "%zu absorbed, %zu not reached\n",
                  kinds[MEMORY_CALL], kinds[FILE_CALL], kinds[DEVICE_CALL], call_count,
                  targets.count, outcome.verdicts[REPORTED], outcome.verdicts[ABSORBED],
                  outcome.verdicts[NOT_REACHED]);
    assert_int_equal(outcome.verdicts[FLAWED], 0);
    assert_true(call_count > 0 && outcome.verdicts[NOT_REACHED] <= targets.count / 4);
}

int sweep(const scenario *scenarios, size_t count) {
    static WEFT_ARRAY(scenario) chosen;
    const char *only = getenv("WEFT_TEST_SCENARIO");
    for (const scenario *s = scenarios; s < scenarios + count; s++)
        if (only ? strstr(s->name, only) != NULL : !s->is_slow || getenv("WEFT_TEST_FAULTS"))
            assert_ok(WEFT_PUSH(&chosen, *s));
    return run_table("sweep", chosen.items, sizeof(scenario), chosen.count, survives_each_fault);
}
