/* Finding free memory, and forecasts and refusals through the library. */
#include "base/host_memory.h"
#include "models/forecast.h"
#include "tests/models/fixture.h"

enum { MIB = 1 << 20 };

static void write_host(const char *root, const char *cgroups) {
    write_scratch(text_of("%s/proc/meminfo", root),
                  "MemTotal: 999999 kB\nMemAvailable:  102400 kB\nSwapFree:  1024 kB\n");
    write_scratch(text_of("%s/proc/sys/kernel/random/boot_id", root), root);
    write_scratch(text_of("%s/proc/self/cgroup", root), cgroups);
}

static void write_cgroup(const char *folder, const char *limit_name, const char *limit,
                         const char *usage_name, const char *figures) {
    write_scratch(text_of("%s/memory.%s", folder, limit_name), limit);
    write_scratch(text_of("%s/memory.%s", folder, usage_name), "5242880\n");
    write_scratch(text_of("%s/memory.stat", folder), figures);
}

static void every_cgroup_with_a_limit_counts(void **state) {
    (void)state;
    const char *cached = "anon 7\ninactive_file 1048576\nactive_file 2097152\n";
    write_host("v2", "0::/job/step/task\n");
    write_cgroup("v2/sys/fs/cgroup/job", "max", "52428800\n", "current", cached);
    write_cgroup("v2/sys/fs/cgroup/job/step", "max", "max\n", "current", cached);
    write_cgroup("v2/sys/fs/cgroup/job/step/task", "max", "10485760\n", "current", "");
    write_scratch("v2/sys/fs/cgroup/job/step/task/memory.swap.max", "0\n");
    weft_allowance found[WEFT_MOST_ALLOWANCES];
    assert_int_equal(weft_find_allowances(scratch_path("v2"), found), 3);
    assert_int_equal(found[0].bytes, (100 + 1) * MIB);
    assert_int_equal(found[1].bytes, (10 - 5) * MIB);
    assert_int_equal(found[2].bytes, (50 - 5 + 3 + 1) * MIB);
    assert_int_not_equal(found[1].id, found[2].id);
    assert_int_equal(weft_find_allowances(scratch_path("absent"), found), 0);
}

static void a_container_finds_its_cgroup_at_the_mount(void **state) {
    (void)state;
    write_host("v1", "5:pids:/\n4:memory:/docker/hidden\n0::/\n");
    write_cgroup("v1/sys/fs/cgroup/memory", "limit_in_bytes", "20971520\n", "usage_in_bytes",
                 "inactive_file 9\ntotal_inactive_file 1048576\n");
    weft_allowance found[WEFT_MOST_ALLOWANCES];
    assert_int_equal(weft_find_allowances(scratch_path("v1"), found), 2);
    assert_int_equal(found[1].bytes, (20 - 5 + 1 + 1) * MIB);
    write_scratch("v1/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(weft_find_allowances(scratch_path("v1"), found), 1);
}

static test_model open_with_memory(int64_t bytes) {
    return open_model_with(
        (weft_context_options){.device = "reference", .ranks = 2, .available_memory = bytes},
        fixture_model("llama_biased"), (weft_model_options){0});
}

static weft_status foresee_with_bytes(const void *bytes, unsigned applied, weft_model *stand_in) {
    (void)applied;
    weft_graph_form form = weft_scoring_form(stand_in, 1, false);
    weft_compile_options options = {sizeof options, &(weft_dim_size){WEFT_DIM_TOKENS, 8}, 1};
    weft_forecast_hold(stand_in->forecast, (weft_holdings){.device_bytes = *(const int *)bytes});
    return weft_model_foresee(stand_in, (weft_forecast_phase){0}, &form, options);
}

static weft_status check_with_bytes(weft_model *model, int bytes) {
    return weft_model_check_custom_fit(model, &(weft_custom_job){foresee_with_bytes, &bytes});
}

static void a_job_can_add_bytes_of_its_own(void **state) {
    (void)state;
    test_model opened = open_with_memory((int64_t)10 * MIB);
    assert_ok(check_with_bytes(opened.model, 9 * MIB));
    assert_error(check_with_bytes(opened.model, 12 * MIB), WEFT_E_MEMORY,
                 "would fit with --cp 4 as processes on 2 times as many hosts");
    assert_null(opened.model->weights);
    close_model(opened);
}

static void bad_workloads_are_refused(void **state) {
    (void)state;
    static const struct {
        weft_workload workload;
        weft_code code;
        const char *says;
    } rows[] = {
        {{.tokens = 1}, WEFT_E_RANGE, "0 rows"},
        {{.rows = 1}, WEFT_E_RANGE, "a row needs from 1"},
        {{.rows = 1, .tokens = 1, .decode_steps = -1}, WEFT_E_RANGE, "-1 decode steps"},
        {{.rows = 1, .tokens = 1, .chunk_tokens = -1}, WEFT_E_RANGE, "chunk_tokens"},
        {{.task = WEFT_TASK_RUN, .decode_steps = 1}, WEFT_E_INVALID, "only rows and tokens"},
    };
    test_model opened = open_with_memory(0);
    weft_forecast *forecast = NULL;
    for (size_t i = 0; i < WEFT_COUNT(rows); i++) {
        weft_workload workload = rows[i].workload;
        workload.size = sizeof workload;
        assert_error(weft_model_forecast(opened.model, &workload, 0, &forecast), rows[i].code,
                     rows[i].says);
    }
    close_model(opened);
}

/* Which of the rows of a drawn matrix are not zeros, which must equal those of `whole`. */
static const char *drawn_rows(const weft_catalog_entry *entry, const weft_catalog_entry *whole) {
    const char *marks = "";
    const weft_scaled_matrix *parts[] = {entry->random ? &entry->random->matrix : entry->parts,
                                         whole->random ? &whole->random->matrix : whole->parts};
    size_t bytes = weft_tensor_bytes(&parts[0]->codes) * (entry->random ? 1 : entry->part_count) /
                   (size_t)entry->shape[0];
    for (size_t row = 0; row < (size_t)entry->shape[0]; row++) {
        const char *own = (const char *)parts[0]->codes.data + row * bytes;
        bool is_zero = !own[0] && memcmp(own, own + 1, bytes - 1) == 0;
        require(is_zero || memcmp(own, (char *)parts[1]->codes.data + row * bytes, bytes) == 0);
        marks = text_of("%s%c", marks, is_zero ? '.' : '#');
    }
    return marks;
}

static void a_process_draws_only_its_share(void **state) {
    (void)state;
    const weft_stored_request requests[] = {
        {.names = {"a", "b"}, .shape = {3, 700}, .of_vocabulary = true},
        {.names = {"a.{expert}", "b.{expert}"}, .shape = {5, 32}, .experts = 6},
    };
    for (int kind = 0; kind < 3; kind++) {
        weft_catalog catalogs[2];
        const weft_catalog_entry *entries[2];
        for (int i = 0; i < 2; i++) {
            catalogs[i] = (weft_catalog){.storage = WEFT_BF16,
                                         .quantisation = {kind == 2 ? WEFT_QUANTISED_MXFP4 : 0},
                                         .shares_experts = true,
                                         .shares_vocabulary = true};
            assert_ok(weft_catalog_stored(&catalogs[i], &requests[kind > 0], &entries[i]));
        }
        assert_ok(weft_catalog_draw_share(&catalogs[0], 1, (weft_process_share){1, 3}));
        assert_ok(weft_catalog_draw(&catalogs[1], 1));
        assert_string_equal(drawn_rows(entries[0], entries[1]), "..##..");
        assert_ok(weft_catalog_draw(&catalogs[0], 1));
        assert_string_equal(drawn_rows(entries[0], entries[1]), "######");
        weft_catalog_release(&catalogs[0]);
        weft_catalog_release(&catalogs[1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_cgroup_with_a_limit_counts),
        cmocka_unit_test(a_container_finds_its_cgroup_at_the_mount),
        cmocka_unit_test(a_job_can_add_bytes_of_its_own),
        cmocka_unit_test(bad_workloads_are_refused),
        cmocka_unit_test(a_process_draws_only_its_share),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
