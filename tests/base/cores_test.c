/* Affinity and CPU quotas, the latter in made-up trees of /proc and /sys. */
#include "base/host_cores.h"
#include "base/parallel.h"
#include "runtime/context.h"
#include "tests/support/testing.h"

#include <unistd.h>

enum { CORES = 64 };

/* Of a process that may run on `count` cores from `first` on, and has this /proc/self/cgroup. */
static weft_core_limits limits_in(const char *root, const char *cgroups, int first, int count) {
    write_scratch(text_of("%s/proc/self/cgroup", root), cgroups);
    weft_core_limits limits = weft_find_core_limits(scratch_path(root));
    CPU_ZERO(&limits.affinity);
    for (int core = first; core < first + count; core++)
        CPU_SET(core, &limits.affinity);
    return limits;
}

static int cores_in(const char *root, const char *cgroups) {
    weft_core_limits limits = limits_in(root, cgroups, 0, CORES);
    return weft_share_cores(&limits, &limits, 1);
}

static void write_max(const char *root, const char *cgroup, const char *text) {
    write_scratch(text_of("%s/sys/fs/cgroup%s/cpu.max", root, cgroup), text);
}

static void quotas_are_rounded_up_and_nonsense_is_ignored(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int cores;
    } rows[] = {{"200000 100000\n", 2},  {"200001 100000\n", 3},
                {"1000 100000\n", 1},    {"200000 50000\n", 4},
                {"max 100000\n", CORES}, {"9223372036854775807 1\n", CORES},
                {"100000 0\n", CORES},   {"100000\n", CORES},
                {"-5 100000\n", CORES},  {"", CORES}};
    for (size_t i = 0; i < WEFT_COUNT(rows); i++) {
        write_max("one", "", rows[i].text);
        assert_int_equal(cores_in("one", "0::/\n"), rows[i].cores);
    }
    assert_int_equal(cores_in("bare", ""), CORES);
}

static void the_tightest_ancestor_counts(void **state) {
    (void)state;
    const char *path = "";
    for (int depth = 0; depth < 2 * WEFT_MOST_QUOTAS; depth++) {
        path = text_of("%s/in", path);
        write_max("deep", path, text_of("%d 1000\n", 1000 * (40 - depth)));
    }
    const char *cgroups = text_of("0::%s\n", path);
    assert_int_equal(cores_in("deep", cgroups), 41 - 2 * WEFT_MOST_QUOTAS);
    write_max("deep", "/in", "3000 1000\n");
    assert_int_equal(cores_in("deep", cgroups), 3);
}

static void the_quota_of_a_namespace_binds_only_those_inside(void **state) {
    (void)state;
    write_max("entered", "", "1000 1000\n");
    assert_int_equal(cores_in("entered", "0::/..\n"), CORES);
    assert_int_equal(cores_in("entered", "0::/../../user.slice\n"), CORES);
    assert_int_equal(cores_in("entered", "0::/..inside\n"), 1);
}

static void write_version_1(const char *cgroup, const char *quota) {
    write_scratch(text_of("v1/sys/fs/cgroup/cpu,cpuacct%s/cpu.cfs_quota_us", cgroup), quota);
    write_scratch(text_of("v1/sys/fs/cgroup/cpu,cpuacct%s/cpu.cfs_period_us", cgroup), "100000\n");
}

static void version_1_is_found_among_other_controllers(void **state) {
    (void)state;
    write_version_1("", "750000\n");
    write_version_1("/job", "250000\n");
    write_version_1("/job/step", "-1\n");
    write_version_1("/other", "100000\n");
    assert_int_equal(symlink("cpu,cpuacct", scratch_path("v1/sys/fs/cgroup/cpu")), 0);
    assert_int_equal(cores_in("v1", "5:cpuset:/other\n4:cpu,cpuacct:/job/step\n0::/\n"), 3);
    assert_int_equal(cores_in("v1", "5:pids:/a,cpu:/other\n4:cpuacct,cpu:/job\n"), 3);
    assert_int_equal(cores_in("v1", "4:cpu:/docker/hidden\n"), 8);
    assert_int_equal(cores_in("v1", "4:cpuacct:/job\n3:cpu\n2:\n"), CORES);
}

static void processes_divide_only_what_they_share(void **state) {
    (void)state;
    write_max("mpi", "/job", "1200000 100000\n");
    write_max("mpi", "/job/small", "200000 100000\n");
    write_max("mpi", "/job/large", "800000 100000\n");
    weft_core_limits all[] = {
        limits_in("mpi", "0::/job/small\n", 0, 16),  limits_in("mpi", "0::/job/large\n", 16, 16),
        limits_in("mpi", "0::/job/small\n", 32, 16), limits_in("mpi", "0::/free\n", 48, 16),
        limits_in("mpi", "0::/free\n", 48, 16),      limits_in("mpi", "0::/job/small\n", 64, 16)};
    static const int shares[] = {2 / 2, 12 / 3, 2 / 2, 16 / 2, 16 / 2};
    for (size_t i = 0; i < WEFT_COUNT(shares); i++)
        assert_int_equal(weft_share_cores(&all[i], all, WEFT_COUNT(shares)), shares[i]);
    assert_int_equal(weft_share_cores(&all[0], all, WEFT_COUNT(all)), 0);
}

static void default_threads_follow_affinity(void **state) {
    (void)state;
    cpu_set_t before, one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    assert_in_range(weft_core_count(), 1, CPU_COUNT(&before));
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    int cores = weft_core_count();
    weft_context *context = NULL;
    weft_context_options options = {.size = sizeof options, .device = "reference"};
    weft_status status = weft_context_create(&options, &context);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    assert_ok(status);
    assert_int_equal(cores, 1);
    assert_int_equal(context->options.threads, 1);
    weft_context_destroy(context);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quotas_are_rounded_up_and_nonsense_is_ignored),
        cmocka_unit_test(the_tightest_ancestor_counts),
        cmocka_unit_test(the_quota_of_a_namespace_binds_only_those_inside),
        cmocka_unit_test(version_1_is_found_among_other_controllers),
        cmocka_unit_test(processes_divide_only_what_they_share),
        cmocka_unit_test(default_threads_follow_affinity),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
