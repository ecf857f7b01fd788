/* What runs do to the memory of the program around them. */
#include "tests/embedding/jobs.h"
#include "tests/support/simulator.h"
#include "tests/support/sketch.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <string.h>

enum { WARM_UP = 200, RUNS = 10000 };

/* Threads keep a few freed blocks, which count as in use. Losing the smallest block in every
 * twentieth run would exceed this. */
enum { HEAP_SLACK = 15000 };

typedef struct footprint {
    int64_t heap_bytes, mapped_kb, threads, files, device_blocks;
} footprint;

static int64_t process_status(const char *key) {
    char line[256];
    int64_t value = -1;
    FILE *file = fopen("/proc/self/status", "r");
    require(file);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            value = strtoll(line + strlen(key), NULL, 10);
    fclose(file);
    require(value >= 0);
    return value;
}

static int64_t count_files(void) {
    int64_t count = 0;
    DIR *folder = opendir("/proc/self/fd");
    require(folder);
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}

/* A sanitizer has a heap of its own, and maps memory for it as it pleases. */
static footprint measure(void) {
    size_t (*sanitized_bytes)(void) = NULL;
    *(void **)&sanitized_bytes = dlsym(RTLD_DEFAULT, "__sanitizer_get_current_allocated_bytes");
    footprint now = {.threads = process_status("Threads:"), .files = count_files()};
    struct mallinfo2 heap = mallinfo2();
    now.heap_bytes = (int64_t)(sanitized_bytes ? sanitized_bytes() : heap.uordblks + heap.hblkhd);
    now.mapped_kb = sanitized_bytes ? 0 : process_status("VmSize:");
    const gpusim_api *simulator = test_simulator();
    if (simulator) {
        gpusim_counters counted = simulator->counters(GPUSIM_ALL_DEVICES);
        now.device_blocks = (int64_t)(counted.allocations - counted.frees);
    }
    return now;
}

typedef struct run_case {
    const char *name;
    weft_context_options options;
} run_case;

static const run_case run_cases[] = {
    {"one rank", {.threads = 2}},
    {"two ranks", {.ranks = 2, .threads = 1, .cp_mode = "ring"}},
    {"a trace that records nothing", {.trace = true, .recording = WEFT_RECORD_NOTHING}},
};

static void run_rounds(const sketch *s, weft_plan *plan, const tensor_list *outputs, int rounds) {
    weft_status status = WEFT_OK;
    for (int round = 0; round < rounds && !status; round++)
        status =
            weft_plan_run(plan, s->inputs.items, s->inputs.count, outputs->items, outputs->count);
    assert_ok(status);
}

static void ten_thousand_runs_grow_nothing(void **state) {
    const run_case *row = *state;
    sketch s;
    sketch_plan p;
    tensor_list got, expected;
    /* So much attention would take the simulator half a minute. */
    sketch_parse(strcmp(test_device(), "cuda") == 0
                     ? "x: f32[S=4]; y = reduce_sum(x=x)"
                     : "x: f32[1,S=4,1,16]; w: param f32[16,16]; v = linear(x=x, w=w);"
                       "y = attention(q=x, k=x, v=v, causal=true)",
                 &s);
    assert_ok(sketch_compile(&s, row->options, &p));
    assert_ok(sketch_execute(&s, &p, &got));
    run_rounds(&s, p.plan, &got, WARM_UP);
    footprint before = measure();
    run_rounds(&s, p.plan, &got, RUNS);
    footprint after = measure();
    int64_t growth = after.heap_bytes - before.heap_bytes;
    print_message("the heap grew by %lld bytes\n", (long long)growth);
    require(growth < HEAP_SLACK);
    assert_in_range(after.mapped_kb, 0, before.mapped_kb);
    assert_int_equal(after.threads, before.threads);
    assert_int_equal(after.files, before.files);
    assert_int_equal(after.device_blocks, before.device_blocks);
    assert_ok(sketch_run_plainly(&s, &expected));
    assert_outputs_match(&s, &got, &expected, false);
    sketch_plan_release(&p);
    sketch_release(&s);
}

/* The plan has room for the input and the output, whose pages stay untouched unless it copies. */
static int64_t kb_touched_by_a_run(int ranks, int64_t count) {
    weft_context *context = new_context((weft_context_options){.ranks = ranks});
    weft_graph *graph = NULL;
    weft_plan *plan = NULL;
    assert_ok(weft_graph_create(&graph));
    weft_value x =
        weft_graph_input(graph, "x", WEFT_F32, &(int64_t){weft_graph_dim(graph, "S", true)}, 1);
    weft_graph_output(graph, "y", WEFT_APPLY(graph, "add", WEFT_IN("a", x), WEFT_IN("b", x)));
    float *data = malloc(2 * (size_t)count * sizeof *data);
    require(data);
    for (int64_t i = 0; i < 2 * count; i++)
        data[i] = 3;
    weft_tensor input = {"x", host_floats(data, 1, &count)},
                output = {"y", host_floats(data + count, 1, &count)};
    weft_compile_options options = {.size = sizeof options, .inputs = &input, .input_count = 1};
    assert_ok(weft_compile(context, graph, &options, &plan));
    int64_t before = process_status("RssAnon:");
    assert_ok(weft_plan_run(plan, &input, 1, &output, 1));
    int64_t touched = process_status("RssAnon:") - before;
    require(data[count] == 6 && data[2 * count - 1] == 6);
    free(data);
    weft_plan_destroy(plan);
    weft_graph_destroy(graph);
    weft_context_destroy(context);
    return touched;
}

/* cuda_interop shows the same for tensors on a GPU. */
static void host_tensors_are_copied_only_to_be_shared_out(void **state) {
    (void)state;
    enum { TENSOR_KB = 32768, COUNT = TENSOR_KB * 256 };
    require(kb_touched_by_a_run(1, COUNT) < TENSOR_KB / 2);
    require(kb_touched_by_a_run(2, COUNT) > TENSOR_KB);
}

int main(void) {
    const struct CMUnitTest on_host[] = {
        cmocka_unit_test(host_tensors_are_copied_only_to_be_shared_out)};
    return RUN_TABLE(run_cases, ten_thousand_runs_grow_nothing) +
           (strcmp(test_device(), "cpu") == 0 ? cmocka_run_group_tests(on_host, NULL, NULL) : 0);
}
