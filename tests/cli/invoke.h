/* Running the command that WEFT_TEST_COMMAND names, in the scratch folder, with the hub offline. */
#ifndef WEFT_TESTS_CLI_INVOKE_H
#define WEFT_TESTS_CLI_INVOKE_H

#include "base/json.h"
#include "tests/support/testing.h"

#include <sys/types.h>

typedef struct outcome {
    int status; /* The exit status, or minus the signal. */
    const char *out, *err;
} outcome;

/* `arguments` is read by the shell, so it may have quotes and redirections. */
__attribute__((format(printf, 1, 2))) outcome invoke(const char *arguments, ...);

/* Requires status 0 and nothing on standard error, and returns standard output. */
#define succeed(...) check_success(invoke(__VA_ARGS__), __FILE__, __LINE__)
const char *check_success(outcome result, const char *file, int line);

/* A running command, whose standard output is a pipe. */
typedef struct child {
    pid_t id;
    int out;
} child;

child start(const char *arguments);

/* Reads the rest of the output, unless `out` is -1, and waits. */
outcome finish(child running);

/* The value at a path such as "sequences/0/new_ids" in the JSON `text`, written compactly. */
const char *json_at(const char *text, const char *path);

bool scratch_exists(const char *relative);

#endif
