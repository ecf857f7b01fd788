/* One run of a scenario, with at most one failing call, and what must hold during and after it. */
#ifndef WEFT_TESTS_FAULTS_TRIAL_H
#define WEFT_TESTS_FAULTS_TRIAL_H

#include "tests/faults/injection.h"
#include "tests/support/testing.h"

#include <weft/weft.h>

/* It runs in the scratch folder, and writes only to "out", which starts empty. */
typedef struct scenario {
    const char *name;
    void (*run)(const struct scenario *self);
    int ranks;
    const char *input;  /* A graph or a model. */
    const char *option; /* Its meaning is the scenario's. */
    double tolerance;   /* A pass or a kernel that is rolled back may change the rounding. */
    bool loses_card;    /* Only device calls fail, and from the first on they all do. */
    bool is_slow;       /* Left out unless WEFT_TEST_FAULTS is set. */
} scenario;

typedef enum verdict {
    NOT_REACHED, /* Threads took another course, without that call. */
    ABSORBED,    /* Every step succeeded. */
    REPORTED,    /* One step gave an error, and worked when it was repeated. */
    FLAWED,
    VERDICTS
} verdict;

/* Runs without a fault, lists the calls, and keeps the results that trials must give. */
void rehearse(const scenario *subject);

/* A flaw is printed and ends the process. `*is_spent` says that the process is unfit for more. */
verdict run_trial(const scenario *subject, const call *target, bool *is_spent);

/* The same under faults that are already arranged. Gives whether a step failed. */
bool run_under_faults(const scenario *subject);

enum { FLAW_STATUS = 3 };
void print_flaw(const char *text, const call *target);
__attribute__((noreturn, format(printf, 1, 2))) void report_flaw(const char *format, ...);

/* Whether a watched call succeeded. An error without a fault is a flaw, and so is a second one. */
#define ATTEMPT(action) (watch_calls(true), settle_attempt((action), #action))
bool settle_attempt(weft_status status, const char *action);

#define STEP(action)           \
    while (!ATTEMPT(action)) { \
    }

/* A step whose failure must leave the files in "out" as they were. */
#define SAVING_STEP(action)                   \
    for (remember_files(); !ATTEMPT(action);) \
    require_remembered_files()
void write_older(const char *path);
void remember_files(void);
void require_remembered_files(void);

/* Takes an error that has the `fragment`, and comes after the fault, as a clear refusal to go on.
 */
weft_status unless_refused(weft_status status, const char *fragment, bool *is_refused);

/* For calls that give no status. */
#define WATCHED(action) (watch_calls(true), (action), watch_calls(false))

/* These add to the scenario's results. Floats are compared within its tolerance. */
void note_floats(const float *values, size_t count);
void note_bytes(const void *data, size_t size);
void note_file(const char *path);

#endif
