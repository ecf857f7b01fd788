/* P15: processes share one kernel cache, whatever happens to it or to them. */
#include "base/file.h"
#include "codegen/cache.h"
#include "tests/support/sketch.h"
#include "tests/support/trace_reader.h"

#include <glob.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PROCESSES = 8 };

static void count_warnings(void *user, weft_log_level level, const char *message) {
    (void)message;
    *(int *)user += level == WEFT_LOG_WARNING;
}

/* Runs a sketch and checks it. Returns the trace's account of the cache. */
static const char *run_sketch(const char *folder, const char *text, int expected_warnings) {
    sketch s;
    sketch_plan p;
    tensor_list expected, got;
    int warnings = 0;
    sketch_parse(text, &s);
    assert_ok(sketch_run_plainly(&s, &expected));
    weft_context_options options = {.cache_dir = folder,
                                    .cuda_kernels = "portable", /* Hopper's take only some sizes. */
                                    .trace = true,
                                    .strict = true,
                                    .log = count_warnings,
                                    .user = &warnings};
    assert_ok(sketch_compile(&s, options, &p));
    assert_ok(sketch_execute(&s, &p, &got));
    assert_outputs_match(&s, &got, &expected, false);
    assert_int_equal(warnings, expected_warnings);
    const char *outcome = strchr(trace_list(p.context, "compile", 0, "cache"), ':');
    require(outcome);
    sketch_plan_release(&p);
    sketch_release(&s);
    return outcome + 1;
}

static const char *run_with(const char *folder, int tokens, int expected_warnings) {
    const char *text = text_of("x: f32[S=%d,24]; w: f32[24]; y = rms_norm(x=x, weight=w)", tokens);
    return run_sketch(folder, text, expected_warnings);
}

static pid_t start_child(const char *role, const char *folder) {
    pid_t child;
    char *arguments[] = {"cache_test", (char *)role, (char *)folder, NULL};
    require(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ) == 0);
    return child;
}

static int wait_for(pid_t child) {
    int status = 0;
    require(waitpid(child, &status, 0) == child);
    return status;
}

static void eight_processes_fill_one_cache(void **state) {
    (void)state;
    const char *folder = scratch_path("shared");
    pid_t children[PROCESSES];
    for (int i = 0; i < PROCESSES; i++)
        children[i] = start_child("run", folder);
    for (int i = 0; i < PROCESSES; i++)
        assert_int_equal(wait_for(children[i]), 0);
    assert_string_equal(run_with(folder, 5, 0), "hit ");
    assert_string_equal(run_with(folder, 77, 0), "hit "); /* A new length is no new kernel. */
}

static void sums_over_tokens_take_any_number(void **state) {
    (void)state;
    static const int lengths[] = {601, 2, 24, 700, 0};
    const char *folder = scratch_path("gradients");
    for (size_t i = 0; i < WEFT_COUNT(lengths); i++) {
        const char *text = text_of("x: bf16[%d,24]; dw = linear_weight_gradient(dy=x, x=x);"
                                   "db = sum(x0=x, reduced=1)",
                                   lengths[i]);
        assert_int_equal(strstr(run_sketch(folder, text, 0), "miss") != NULL, i == 0);
    }
}

static const char *sole_entry(const char *folder) {
    glob_t entries;
    require(glob(text_of("%s/*", folder), 0, NULL, &entries) == 0 && entries.gl_pathc == 1);
    const char *path = text_of("%s", entries.gl_pathv[0]);
    globfree(&entries);
    return path;
}

static void a_damaged_entry_is_rebuilt(void **state) {
    (void)state;
    const char *folder = scratch_path("damaged");
    assert_string_equal(run_with(folder, 5, 0), "miss ");
    const char *path = sole_entry(folder);
    for (int damage = 0; damage < 3; damage++) {
        weft_bytes entry = {0};
        assert_ok(weft_file_read(path, SIZE_MAX / 2, &entry));
        require(entry.data);
        entry.data[entry.size / 2] ^= 1;
        size_t sizes[] = {entry.size, entry.size / 2, 0};
        assert_ok(weft_file_write(path, entry.data, sizes[damage]));
        free(entry.data);
        assert_string_equal(run_with(folder, 5, 0), "miss ");
        assert_string_equal(run_with(folder, 5, 0), "hit ");
    }
}

static void a_process_dies_while_writing(void **state) {
    (void)state;
    const char *folder = scratch_path("killed");
    int status = wait_for(start_child("die", folder));
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGXFSZ);
    assert_string_equal(run_with(folder, 5, 0), "miss ");
    assert_string_equal(run_with(folder, 5, 0), "hit ");
}

static void an_unusable_folder_is_one_warning(void **state) {
    (void)state;
    assert_string_equal(run_with(text_of("%s/cache", write_scratch("a-file", "")), 5, 1), "miss ");
}

static mode_t mode_of(const char *path) {
    struct stat info;
    require(lstat(path, &info) == 0);
    return info.st_mode;
}

static void only_a_private_folder_is_used(void **state) {
    (void)state;
    const char *folder = scratch_path("new/private");
    mode_t mask = umask(0);
    assert_string_equal(run_with(folder, 5, 0), "miss ");
    umask(mask);
    assert_int_equal(mode_of(scratch_path("new")), S_IFDIR | 0700);
    assert_int_equal(mode_of(folder), S_IFDIR | 0700);
    assert_int_equal(mode_of(sole_entry(folder)), S_IFREG | 0600);
    require(chmod(folder, 0775) == 0);
    assert_string_equal(run_with(folder, 5, 1), "miss ");
    require(chmod(folder, 0755) == 0);
    assert_string_equal(run_with(folder, 5, 0), "hit ");
}

static weft_status store_in(const char *folder) {
    return weft_cache_store(folder, (weft_digest){1, 2}, &(weft_bytes){"code", 4});
}

static bool is_fetched_from(const char *folder) {
    weft_bytes image = {0};
    bool found = weft_cache_fetch(folder, (weft_digest){1, 2}, &image);
    free(image.data);
    return found;
}

static void assert_distrusted_and_replaced(const char *folder) {
    assert_false(is_fetched_from(folder));
    assert_ok(store_in(folder));
    assert_true(is_fetched_from(folder));
}

static void only_a_private_entry_is_used(void **state) {
    (void)state;
    const char *folder = scratch_path("entries"), *elsewhere = scratch_path("elsewhere");
    assert_ok(store_in(folder));
    const char *entry = sole_entry(folder);
    require(chmod(entry, 0602) == 0);
    assert_distrusted_and_replaced(folder);
    require(rename(entry, elsewhere) == 0 && symlink(elsewhere, entry) == 0);
    assert_distrusted_and_replaced(folder);
    require(unlink(entry) == 0 && mkfifo(entry, 0600) == 0);
    assert_distrusted_and_replaced(folder);
    require(symlink(folder, scratch_path("link")) == 0 && is_fetched_from(scratch_path("link")));
    require(chmod(folder, 01707) == 0 && !is_fetched_from(folder));
    assert_error(store_in(folder), WEFT_E_IO, "others can write to it");
}

static void what_another_user_owns_is_not_used(void **state) {
    (void)state;
    const char *folder = scratch_path("foreign");
    assert_ok(store_in(folder));
    if (chown(sole_entry(folder), geteuid() + 1, (gid_t)-1) != 0)
        skip(); /* Only root can give a file away. */
    assert_distrusted_and_replaced(folder);
    require(chown(folder, geteuid() + 1, (gid_t)-1) == 0 && !is_fetched_from(folder));
    assert_error(store_in(folder), WEFT_E_IO, "another user owns it");
}

static int be_child(const char *role, const char *folder) {
    if (strcmp(role, "die") == 0) { /* The system ends it partway through its first entry. */
        signal(SIGXFSZ, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){300, 300});
    }
    run_with(folder, 5, 0);
    return 0;
}

int main(int argc, char **argv) {
    if (argc == 3)
        return be_child(argv[1], argv[2]);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(eight_processes_fill_one_cache),
        cmocka_unit_test(sums_over_tokens_take_any_number),
        cmocka_unit_test(a_damaged_entry_is_rebuilt),
        cmocka_unit_test(a_process_dies_while_writing),
        cmocka_unit_test(an_unusable_folder_is_one_warning),
        cmocka_unit_test(only_a_private_folder_is_used),
        cmocka_unit_test(only_a_private_entry_is_used),
        cmocka_unit_test(what_another_user_owns_is_not_used),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
