/* Four ranks on four hosts, which are network namespaces on a bridge, over TCP.
 *
 * The suite first moves into a network, a /run and a process tree of its own. So it cannot touch
 * the machine's network, and the kernel removes all that it made, however it ends. */
#include "base/clock.h"
#include "tests/cli/samples.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HOSTS = 4, TIMEOUT = 4, SKIPPED = 77 };
/* After the timeout, a rank still finds out who answers, and leaves. */
static const double SECONDS_TO_END = TIMEOUT + 3;

#define SUBNET "192.0.2"
#define JOB "generate ../long --random-weights 1 --ignore-eos --device reference "

static const char *weft, *launcher, *tag;
static child job;

static void shell(const char *command) {
    if (system(command) != 0)
        fail_at(__FILE__, __LINE__, "this failed: %s", command);
}

static int build_network(void **state) {
    (void)state;
    shell("ip link set lo up && ip link add bridge0 type bridge && ip link set bridge0 up && "
          "ip address add " SUBNET ".254/24 dev bridge0");
    for (int host = 1; host <= HOSTS; host++)
        shell(text_of("n=%d h=%s%d; ip netns add $h && ip -n $h link set lo up && "
                      "ip link add port$n type veth peer name eth0 netns $h && "
                      "ip link set port$n master bridge0 up && "
                      "ip -n $h address add " SUBNET ".$n/24 dev eth0 && ip -n $h link set eth0 up",
                      host, tag, host));
    /* It stands in for ssh. */
    const char *agent = text_of("#!/bin/sh\nh=%s${1##*.}; shift\n"
                                "exec ip netns exec $h unshare --uts sh -c \"hostname $h; $*\"\n",
                                tag);
    require(chmod(write_scratch("agent", agent), 0700) == 0);
    write_config("long", "{\"max_position_embeddings\": 200000}");
    return 0;
}

/* If `lingers`, each rank's shell outlives it. mpirun then learns of no end and ends nothing, so
 * the ranks have to notice a loss themselves. */
static void launch(const char *arguments, bool lingers) {
    for (int rank = 0; rank < HOSTS; rank++) {
        write_scratch(text_of("%d/ids", rank), "");
        write_scratch(text_of("%d/status", rank), "");
    }
    write_scratch(
        "rank", text_of("cd %s$OMPI_COMM_WORLD_RANK\nreadlink /proc/self/ns/net >network\n"
                        "%s %s 2>stderr &\necho $! $$ $PPID >ids\nwait $!\ns=$?\n"
                        "echo $s >status\n%s\n",
                        scratch_path(""), weft, arguments, lingers ? "exec sleep 600" : "exit $s"));
    setenv("WEFT_TEST_COMMAND", launcher, 1);
    job = start(text_of("--host " SUBNET ".1," SUBNET ".2," SUBNET ".3," SUBNET ".4 --bind-to none "
                        "--mca plm_rsh_agent %s --mca plm_rsh_no_tree_spawn 1 --mca routed direct "
                        "--mca btl tcp,self --mca btl_tcp_if_include " SUBNET ".0/24 "
                        "--mca oob_tcp_if_include " SUBNET
                        ".0/24 --mca mpi_yield_when_idle 1 sh %s </dev/null",
                        scratch_path("agent"), scratch_path("rank")));
    setenv("WEFT_TEST_COMMAND", weft, 1);
}

static const char *file_of(int rank, const char *name) {
    return read_whole(scratch_path(text_of("%d/%s", rank, name)));
}

/* Kills the first `count` of a rank's process, its shell and its host's daemon. */
static void kill_on(int rank, int count) {
    char *ids = (char *)file_of(rank, "ids");
    for (long id; count-- > 0 && (id = strtol(ids, &ids, 10)) > 1;)
        kill((pid_t)id, SIGKILL);
}

/* mpirun would wait for ever for a host that is cut off. */
static int end_job(void **state) {
    (void)state;
    if (job.id) {
        kill(job.id, SIGKILL);
        for (int rank = 0; rank < HOSTS; rank++)
            kill_on(rank, 3);
        close(job.out);
        finish((child){job.id, -1});
    }
    job = (child){0};
    return 0;
}

static void the_result_is_that_of_one_rank(void **state) {
    (void)state;
    const char *rest = "--ids 1,2,3,4,5,6,7,8,9,10,11 --chunk-size 6 --max-new-tokens 9 "
                       "--temperature 5 --seed 1 --json";
    const char *expected =
        succeed("generate long --random-weights 1 --ignore-eos --device reference %s", rest);
    launch(text_of(JOB "--timeout 60 --vocab-parallel --shard-weights %s", rest), false);
    outcome result = finish(job);
    job = (child){0};
    /* On a busy machine Open MPI's launcher races with its own child, and says so. */
    for (const char *line; (line = strstr(result.err, "plm:rsh: Warning: setpgid"));)
        result.err = line + strcspn(line, "\n") + strspn(line + strcspn(line, "\n"), "\n");
    assert_string_equal(check_success(result, __FILE__, __LINE__), expected);
    for (int rank = 1; rank < HOSTS; rank++)
        for (int other = 0; other < rank; other++)
            assert_string_not_equal(file_of(rank, "network"), file_of(other, "network"));
}

static void start_endless_job(void) {
    launch(text_of(JOB "--ids 1 --max-new-tokens 100000 --timeout %d", TIMEOUT), true);
    if (read(job.out, &(char){0}, 1) != 1)
        fail_at(__FILE__, __LINE__, "no token came: %s", read_whole(scratch_path("stderr")));
}

static void expect_the_others_to_end(int lost) {
    int64_t deadline = weft_now_ns() + (int64_t)(SECONDS_TO_END * 1e9);
    for (int rank = 0; rank < HOSTS; rank++) {
        while (rank != lost && !*file_of(rank, "status") && weft_now_ns() < deadline)
            usleep(50000);
        if (rank == lost)
            continue;
        assert_string_equal(file_of(rank, "status"), "1\n");
        assert_contains(file_of(rank, "stderr"), text_of("timed out after %d s", TIMEOUT));
        assert_contains(file_of(rank, "stderr"), text_of("no answer from rank %d", lost));
    }
}

static void a_killed_rank_ends_the_others(void **state) {
    (void)state;
    start_endless_job();
    kill_on(1, 1);
    expect_the_others_to_end(1);
}

static void a_cut_link_ends_the_others(void **state) {
    (void)state;
    start_endless_job();
    shell("ip link set port3 down");
    expect_the_others_to_end(2);
}

static int run_suite(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_result_is_that_of_one_rank, end_job),
        cmocka_unit_test_teardown(a_killed_rank_ends_the_others, end_job),
        cmocka_unit_test_teardown(a_cut_link_ends_the_others, end_job),
    };
    require(getenv("WEFT_TEST_COMMAND") && getenv("WEFT_TEST_LAUNCHER"));
    weft = text_of("%s", getenv("WEFT_TEST_COMMAND"));
    launcher = text_of("%s", getenv("WEFT_TEST_LAUNCHER"));
    setenv("TMPDIR", scratch_path(""), 1); /* For Open MPI's session folders. */
    unsetenv("OMPI_MCA_plm_rsh_agent");
    unsetenv("OMPI_MCA_oob_tcp_if_include");
    return cmocka_run_group_tests(tests, build_network, NULL);
}

/* scripts/test.sh knows these words. */
static int skip_suite(const char *step) {
    printf("no rights to make network namespaces: %s: %s\n", step, strerror(errno));
    return SKIPPED;
}

static int isolate_and_run(void) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) != 0 ||
        mount("tmpfs", "/run", "tmpfs", 0, NULL) != 0 ||
        mount("proc", "/proc", "proc", 0, NULL) != 0)
        return skip_suite("mount");
    return run_suite();
}

int main(void) {
    tag = text_of("weft%d-", (int)getpid());
    if (unshare(CLONE_NEWNET | CLONE_NEWNS | CLONE_NEWPID) != 0)
        return skip_suite("unshare");
    pid_t suite = fork();
    if (suite == 0)
        return isolate_and_run();
    int status = 0;
    /* A leak checker could start no thread here any more, so the exit handlers are passed over. */
    _exit(suite > 0 && waitpid(suite, &status, 0) == suite && WIFEXITED(status)
              ? WEXITSTATUS(status)
              : EXIT_FAILURE);
}
