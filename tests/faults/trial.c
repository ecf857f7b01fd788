#include "tests/faults/trial.h"

#include "base/file.h"
#include "tests/faults/device_calls.h"
#include "tests/faults/folder.h"
#include "tests/faults/ledger.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

typedef struct result {
    double value;
    bool is_exact;
} result;

static WEFT_ARRAY(result) results, due_results;
static listing remembered_files, due_files;
static const call *fault; /* Null in a rehearsal. */
static bool has_failed;

void print_flaw(const char *text, const call *target) {
    print_error("%s\n  when call %zu of %s%s failed at", text, target->ordinal, target->function,
                target->is_lasting ? ", and those after it," : "");
    for (size_t i = 0; i < CHAIN_LENGTH && target->chain[i]; i++)
        print_error(" %#zx", offset_in_program(target->chain[i]) - 1);
    print_error("\n");
}

void report_flaw(const char *format, ...) {
    char text[1024];
    watch_calls(false);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (!fault)
        fail_at(__FILE__, __LINE__, "without any fault: %s", text);
    print_flaw(text, fault);
    _exit(FLAW_STATUS);
}

bool settle_attempt(weft_status status, const char *action) {
    watch_calls(false);
    if (!status)
        return true;
    const char *message = weft_status_message(status);
    if (has_failed || !fault_has_struck())
        report_flaw("%s failed%s: %s", action, has_failed ? " after an error" : "", message);
    if (!*message || strstr(message, strerror(0)) || strstr(message, "(null)"))
        report_flaw("%s gave no reason: %s", action, message);
    if (fault->kind == MEMORY_CALL && weft_status_code(status) != WEFT_E_MEMORY &&
        !strstr(message, strcmp(fault->function, "pthread_create") == 0 ? "thread" : "memory"))
        report_flaw("%s blamed something other than memory: %s", action, message);
    weft_status_free(status);
    has_failed = true;
    return false;
}

weft_status unless_refused(weft_status status, const char *fragment, bool *is_refused) {
    *is_refused = status && fault_has_struck() && strstr(weft_status_message(status), fragment);
    if (!*is_refused)
        return status;
    weft_status_free(status);
    has_failed = true;
    return WEFT_OK;
}

void write_older(const char *path) {
    assert_ok(weft_file_write(path, "older", strlen("older")));
}

void remember_files(void) {
    list_folder("out", &remembered_files);
}

void require_remembered_files(void) {
    listing now;
    list_folder("out", &now);
    for (size_t i = 0; i < remembered_files.count; i++) {
        const listed_file *old = &remembered_files.files[i], *file = find_file(&now, old->name);
        if (!file || memcmp(&file->content, &old->content, sizeof old->content) != 0)
            report_flaw("the older %s was %s", old->name, file ? "changed" : "lost");
    }
}

static void note(double value, bool is_exact) {
    require(WEFT_PUSH(&results, (result){value, is_exact}) == WEFT_OK);
}

void note_floats(const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        note(values[i], false);
}

void note_bytes(const void *data, size_t size) {
    note((double)weft_digest_of(data, size).low, true);
}

void note_file(const char *path) {
    weft_bytes bytes = {0};
    if (weft_file_read(path, SIZE_MAX / 2, &bytes) != WEFT_OK)
        report_flaw("%s is missing", path);
    note_bytes(bytes.data, bytes.size);
    free(bytes.data);
}

static void require_due_results(double tolerance) {
    if (results.count != due_results.count)
        report_flaw("%zu results instead of %zu", results.count, due_results.count);
    for (size_t i = 0; i < results.count; i++) {
        result got = results.items[i], due = due_results.items[i];
        if (!(fabs(got.value - due.value) <=
              (due.is_exact ? 0 : tolerance * (1 + fabs(due.value)))))
            report_flaw("result %zu is %g instead of %g", i, got.value, due.value);
    }
}

static bool fault_is_any_of(const char *const *fragments) {
    while (fault && *fragments && !strstr(fault->function, *fragments))
        fragments++;
    return fault && *fragments;
}

static void require_no_stray_file(void) {
    static const char *const removers[] = {"unlink", "opendir", "readdir", NULL};
    listing now;
    list_folder("out", &now);
    for (size_t i = 0; i < now.count && !fault_is_any_of(removers); i++) {
        const char *name = now.files[i].name, *extension = strrchr(name, '.');
        bool is_cached = extension && strcmp(extension, ".kernel") == 0;
        if (!is_cached && !find_file(&due_files, name))
            report_flaw("%s was left behind", name);
    }
}

/* Nothing can be done about a call that refuses to let go, or to enter the card to do so. */
static bool has_device_leak(gpusim_holdings before) {
    static const char *const releasers[] = {"Free",  "Destroy", "Unload", "Release",
                                            "Abort", "CtxPush", NULL};
    gpusim_holdings after = device_holdings();
    bool is_still_current = after.pushed_contexts != before.pushed_contexts && fault &&
                            strstr(fault->function, "CtxPop");
    after.pushed_contexts -= is_still_current;
    const char *kind = NULL;
#define FIND_LEAK(name) kind = after.name != before.name ? #name : kind;
    GPUSIM_HOLDINGS(FIND_LEAK)
#undef FIND_LEAK
    if (kind && !fault_is_any_of(releasers))
        report_flaw("%s leaked on the card", kind);
    return kind || is_still_current;
}

static void require_no_misuse(void) {
    static const struct {
        const char *fault, *complaint;
    } unavoidable[] = {
        {"", "was not joined back"}, /* That is how a capture is given up. */
        {"cuCtxPush", "no context is current"},
        {"cuGraphExecDestroy", "destroy the graphs"},
        {"cuGraphDestroy", "destroy the graphs"},
    };
    const char *complaint = device_complaint();
    for (size_t i = 0; fault && i < WEFT_COUNT(unavoidable); i++)
        if (strstr(fault->function, unavoidable[i].fault) &&
            strstr(complaint, unavoidable[i].complaint))
            return;
    if (*complaint)
        report_flaw("the simulator objects: %s", complaint);
}

/* Gives whether the simulator was left with a leak or a complaint that has an excuse. */
static bool run_and_audit(const scenario *subject) {
    remove_folder("out");
    assert_ok(weft_make_folders("out"));
    results.count = 0;
    has_failed = false;
    gpusim_holdings held = device_holdings();
    int descriptors = count_descriptors();
    long pages = mapped_pages, threads = unjoined_threads;

    subject->run(subject);

    if (ledger_debtor())
        report_flaw("memory from %#zx leaked", offset_in_program(ledger_debtor()));
    if (count_descriptors() != descriptors || mapped_pages != pages || unjoined_threads != threads)
        report_flaw("%d descriptors, %ld mapped pages and %ld threads leaked",
                    count_descriptors() - descriptors, mapped_pages - pages,
                    unjoined_threads - threads);
    if (fault && fault->error == LOST_CARD)
        return true;
    bool has_leak = has_device_leak(held);
    require_no_misuse();
    return has_leak || *device_complaint();
}

void rehearse(const scenario *subject) {
    fault = NULL;
    /* The first run fills the kernel cache and loads libraries, which changes the calls. */
    for (int run = 0; run < 2; run++) {
        list_calls();
        run_and_audit(subject);
    }
    require(results.count > 0);
    assert_ok(WEFT_RESERVE(&due_results, results.count));
    memcpy(due_results.items, results.items, results.count * sizeof(result));
    due_results.count = results.count;
    list_folder("out", &due_files);
}

verdict run_trial(const scenario *subject, const call *target, bool *is_spent) {
    fault = target;
    fail_one_call(target);
    *is_spent = run_and_audit(subject);
    if (!subject->loses_card || !has_failed)
        require_due_results(subject->tolerance);
    require_no_stray_file();
    return has_failed ? REPORTED : fault_has_struck() ? ABSORBED : NOT_REACHED;
}

bool run_under_faults(const scenario *subject) {
    static const call any = {FILE_CALL, ""};
    fault = &any;
    run_and_audit(subject);
    require_due_results(subject->tolerance);
    require_no_stray_file();
    return has_failed;
}
