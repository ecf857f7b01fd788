/* Decides which of weft's calls fail. The wrappers of those calls ask here. */
#ifndef WEFT_TESTS_FAULTS_INJECTION_H
#define WEFT_TESTS_FAULTS_INJECTION_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum call_kind { MEMORY_CALL, FILE_CALL, DEVICE_CALL, CALL_KINDS } call_kind;

enum { CHAIN_LENGTH = 4 };

/* One call that a scenario makes: the `ordinal`-th of `function` from `caller`. */
typedef struct call {
    call_kind kind;
    const char *function;
    const void *caller;
    size_t ordinal;
    int error;       /* The errno that it fails with. */
    bool is_lasting; /* Calls of its kind and error then fail too, until watching is turned off. */
    const void *chain[CHAIN_LENGTH]; /* Its innermost return addresses in this program. */
} call;

/* The error of a lasting fault that every later call of the device shares. */
#define LOST_CARD ENODEV

/* Calls are listed or failed only while this is on, which spares the test's own. */
void watch_calls(bool on);
bool calls_are_watched(void);

/* Each of these three replaces the last. The list stays until the next is begun. */
void list_calls(void);
void fail_one_call(const call *target);
void fail_every_call(const char *const *functions, int error); /* Null ends the names. */

const call *listed_calls(size_t *count);
bool fault_has_struck(void);

/* Whether this call must fail, in which case errno is set. A null `caller` stands for the innermost
 * frame in this program. */
bool must_fail(call_kind kind, const char *function, const void *caller, int error);

/* The offset of an address in the program, for addr2line. */
uintptr_t offset_in_program(const void *address);

/* Begins the function that the linker puts in the place of `name`. */
#define WRAP(type, name, ...)        \
    type __real_##name(__VA_ARGS__); \
    type __wrap_##name(__VA_ARGS__)

#define CALLER __builtin_return_address(0)

/* Makes Jansson's allocations count among the calls. */
void hook_jansson(void);

#endif
