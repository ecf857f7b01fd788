/* A tool that NVTX injects sees a range for each run, and within it one for each node. */
#include "tests/cuda/job.h"

#include <libgen.h>
#include <stdlib.h>

#if __has_include(<nvtx3/nvToolsExt.h>)
enum { HAS_NVTX = true };
#else
enum { HAS_NVTX = false };
#endif

#define NODES "linear layers.0.up[]linear layers.0.down[]"

/* The tool lies beside this program. */
static char *attach_tool(void) {
    char *program = realpath("/proc/self/exe", NULL);
    require(program);
    const char *path = text_of("%s/libnvtx_tool.so", dirname(program));
    free(program);
    setenv("NVTX_INJECTION64_PATH", path, 1);
    void *tool = dlopen(path, RTLD_NOW);
    require(tool);
    return dlsym(tool, "tool_log");
}

static void ranges_name_the_nodes(void **state) {
    (void)state;
    if (!HAS_NVTX)
        skip();
    char *log = attach_tool();
    sketch job;
    sketch_plan plan;
    tensor_list outputs;
    sketch_parse("x: f32[3,8]; w: f32[8,8]; @layers.0.up; h = linear(x=x, w=w);"
                 "@layers.0.down; y = linear(x=h, w=w)",
                 &job);
    assert_ok(sketch_compile(&job, (weft_context_options){.strict = true}, &plan));
    static const char *const runs[] = {"run graph [3,8][" NODES "]",
                                       "capture graph [3,8][" NODES "]replay graph [3,8][]",
                                       "replay graph [3,8][]"};
    for (size_t i = 0; i < WEFT_COUNT(runs); i++) {
        log[0] = '\0';
        assert_ok(sketch_execute(&job, &plan, &outputs));
        assert_string_equal(log, runs[i]);
    }
    sketch_plan_release(&plan);
    sketch_release(&job);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ranges_name_the_nodes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
