#include "tests/faults/injection.h"

#include <assert.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { MOST_CALLS = 1 << 19, MOST_CALLERS = 1 << 12, DEEPEST_STACK = 48 };

extern const char __executable_start[], etext[];

static enum { LISTING, FAILING_ONE, FAILING_EVERY } mode;
static atomic_bool is_watching, has_struck, is_lasting;
static call wanted;
static atomic_size_t matches;
static const char *const *failing_functions;

/* Static, since this runs inside malloc. */
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static call list[MOST_CALLS], latest[MOST_CALLERS];
static size_t list_count, caller_count;

void watch_calls(bool on) {
    is_watching = on;
    is_lasting = false;
}

bool calls_are_watched(void) {
    return is_watching;
}

void list_calls(void) {
    mode = LISTING;
    list_count = caller_count = 0;
    has_struck = false;
}

void fail_one_call(const call *target) {
    mode = FAILING_ONE;
    wanted = *target;
    matches = 0;
    has_struck = false;
}

void fail_every_call(const char *const *functions, int error) {
    fail_one_call(&(call){.error = error});
    mode = FAILING_EVERY;
    failing_functions = functions;
}

const call *listed_calls(size_t *count) {
    *count = list_count;
    return list;
}

bool fault_has_struck(void) {
    return has_struck;
}

uintptr_t offset_in_program(const void *address) {
    return (uintptr_t)address - (uintptr_t)__executable_start;
}

static bool is_in_program(const void *address) {
    return offset_in_program(address) < offset_in_program(etext);
}

/* The frames before the caller's are the injection's own. A hook has a library's after those. */
static void find_chain(call *made) {
    void *frames[DEEPEST_STACK];
    int depth = backtrace(frames, DEEPEST_STACK), at = 0;
    while (at < depth && !is_in_program(frames[at])) /* A sanitizer's. */
        at++;
    while (at < depth && frames[at] != made->caller && is_in_program(frames[at]))
        at++;
    for (int found = 0; at < depth && found < CHAIN_LENGTH; at++)
        if (is_in_program(frames[at]))
            made->chain[found++] = frames[at];
    made->caller = made->caller ? made->caller : made->chain[0];
}

static void append(call made) {
    pthread_mutex_lock(&list_lock);
    call *last = latest;
    while (last < latest + caller_count &&
           (last->caller != made.caller || last->function != made.function))
        last++;
    bool is_first = last == latest + caller_count;
    made.ordinal = is_first ? 0 : last->ordinal + 1;
    caller_count += is_first;
    assert(caller_count < MOST_CALLERS && list_count < MOST_CALLS);
    list[list_count++] = *last = made;
    pthread_mutex_unlock(&list_lock);
}

static bool is_wanted(call *made) {
    if (has_struck)
        return is_lasting && made->kind == wanted.kind &&
               (made->error == wanted.error || wanted.error == LOST_CARD);
    if (made->function != wanted.function)
        return false;
    if (!made->caller)
        find_chain(made);
    if (made->caller != wanted.caller || matches++ != wanted.ordinal)
        return false;
    is_lasting = wanted.is_lasting;
    return true;
}

static bool is_failing_function(const char *function) {
    const char *const *name = failing_functions;
    while (*name && strcmp(*name, function) != 0)
        name++;
    return *name;
}

bool must_fail(call_kind kind, const char *function, const void *caller, int error) {
    if (!is_watching)
        return false;
    call made = {kind, function, caller, .error = error};
    if (mode == LISTING) {
        find_chain(&made);
        append(made);
        return false;
    }
    if (!(mode == FAILING_ONE ? is_wanted(&made) : is_failing_function(function)))
        return false;
    errno = wanted.error;
    has_struck = true;
    return true;
}
