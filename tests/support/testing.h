/* What every suite needs. ctest sets the WEFT_TEST_ variables that these read. */
#ifndef WEFT_TESTS_TESTING_H
#define WEFT_TESTS_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/status.h"

/* Fails the test. Unlike cmocka's own macros, it tells the analyzer that it does not return. */
__attribute__((noreturn, format(printf, 3, 4))) void fail_at(const char *file, int line,
                                                             const char *format, ...);
#define require(condition) ((condition) ? (void)0 : fail_at(__FILE__, __LINE__, "%s", #condition))

/* Both free the status. `fragment` must occur in the error's message. */
#define assert_ok(call) check_status((call), WEFT_E_NONE, "", __FILE__, __LINE__)
#define assert_error(call, code, fragment) check_status((call), code, fragment, __FILE__, __LINE__)
void check_status(weft_status status, weft_code code, const char *fragment, const char *file,
                  int line);

#define assert_contains(text, fragment) check_contains(text, fragment, __FILE__, __LINE__)
void check_contains(const char *text, const char *fragment, const char *file, int line);

/* The device that this run of the suite is for: "reference", "cpu" or "cuda". */
const char *test_device(void);
/* Whether the machine has devices for that many ranks; see WEFT_TEST_MAX_RANKS. */
bool ranks_available(int ranks);

/* The strings below live until the suite ends. */
__attribute__((format(printf, 1, 2))) const char *text_of(const char *format, ...);

/* A path within the source tree, such as "tests/fixtures/x". */
const char *source_path(const char *relative);

/* A path within a private folder that is removed when the suite ends. */
const char *scratch_path(const char *relative);

/* Writes a scratch file, with its folders, and returns its path. */
const char *write_scratch(const char *relative, const char *text);

const char *read_whole(const char *path);

/* Runs one named cmocka test per row, with the row as its state. Rows start with their name. */
#define RUN_TABLE(rows, test) run_table(#rows, rows, sizeof((rows)[0]), WEFT_COUNT(rows), test)
int run_table(const char *group, const void *rows, size_t row_size, size_t count,
              CMUnitTestFunction test);

#endif
