#include "tests/support/testing.h"

#include "base/arena.h"
#include "base/file.h"

#include <ftw.h>
#include <string.h>
#include <unistd.h>

static weft_arena strings;
static const char *scratch_folder;
static pid_t scratch_owner;

void fail_at(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(file, line);
    abort();
}

void check_contains(const char *text, const char *fragment, const char *file, int line) {
    if (!text || !strstr(text, fragment))
        fail_at(file, line, "expected \"%s\" in: %s", fragment, text ? text : "(null)");
}

void check_status(weft_status status, weft_code code, const char *fragment, const char *file,
                  int line) {
    weft_code got = weft_status_code(status);
    const char *message = text_of("%s", weft_status_message(status));
    weft_status_free(status);
    if (got != code)
        fail_at(file, line, "expected status %d, got %d: %s", code, got, message);
    check_contains(message, fragment, file, line);
}

const char *test_device(void) {
    const char *device = getenv("WEFT_TEST_DEVICE");
    return device ? device : "reference";
}

bool ranks_available(int ranks) {
    const char *most = getenv("WEFT_TEST_MAX_RANKS");
    return !most || ranks <= strtol(most, NULL, 10);
}

static const char *keep(char *text) {
    const char *kept = weft_arena_copy(&strings, text, strlen(text) + 1);
    free(text);
    require(kept);
    return kept;
}

const char *text_of(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = NULL;
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    require(length >= 0);
    return keep(text);
}

const char *source_path(const char *relative) {
    const char *root = getenv("WEFT_TEST_SOURCE_DIR");
    return text_of("%s/%s", root ? root : ".", relative);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

static void remove_scratch(void) {
    if (getpid() == scratch_owner)
        nftw(scratch_folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *scratch_path(const char *relative) {
    if (!scratch_folder) {
        const char *parent = getenv("TMPDIR");
        scratch_folder = mkdtemp((char *)text_of("%s/weft-test-XXXXXX", parent ? parent : "/tmp"));
        require(scratch_folder);
        scratch_owner = getpid();
        atexit(remove_scratch);
    }
    return text_of("%s/%s", scratch_folder, relative);
}

const char *write_scratch(const char *relative, const char *text) {
    const char *path = scratch_path(relative);
    assert_ok(weft_make_folders(text_of("%.*s", (int)(strrchr(path, '/') - path), path)));
    assert_ok(weft_file_write(path, text, strlen(text)));
    return path;
}

const char *read_whole(const char *path) {
    weft_bytes bytes = {0};
    assert_ok(weft_file_read(path, SIZE_MAX / 2, &bytes));
    require(bytes.data);
    return keep(bytes.data);
}

int run_table(const char *group, const void *rows, size_t row_size, size_t count,
              CMUnitTestFunction test) {
    struct CMUnitTest *tests = weft_arena_alloc(&strings, count * sizeof *tests);
    require(tests);
    for (size_t i = 0; i < count; i++) {
        char *row = (char *)rows + i * row_size;
        tests[i] = (struct CMUnitTest){.test_func = test, .initial_state = row};
        memcpy((void *)&tests[i].name, row, sizeof tests[i].name);
    }
    return _cmocka_run_group_tests(group, tests, count, NULL, NULL);
}
