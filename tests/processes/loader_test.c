/* Loaders in three processes. The first two share a data set, and the last has a copy. */
#include "tests/data/letters.h"

#include <limits.h>
#include <weft/world.h>

static weft_world *world;
static weft_context *context;
static weft_dataset *dataset;
static weft_loader_options options = {.size = sizeof options, .sequence_length = 5, .seed = 7};

static void only_the_first_writes_and_all_agree(void **state) {
    (void)state;
    weft_loader *loader = NULL;
    assert_ok(weft_loader_create(context, dataset, &options, &loader));
    const char *got = spell(loader, 0, 12);
    weft_loader_destroy(loader);
    assert_int_equal(count_files(scratch_path("own.*.shuffle")), weft_world_rank(world) ? 0 : 2);
    assert_ok(weft_world_broadcast(world, NULL, 0));
    assert_ok(weft_loader_create(NULL, dataset, &options, &loader));
    assert_string_equal(got, spell(loader, 0, 12));
    weft_loader_destroy(loader);
}

static void a_process_that_differs_stops_all(void **state) {
    (void)state;
    weft_loader *loader = NULL;
    options.seed += weft_world_rank(world) == 2;
    assert_error(weft_loader_create(context, dataset, &options, &loader), WEFT_E_INVALID,
                 "differ from rank 0's");
}

int main(void) {
    weft_world_options joining = {.size = sizeof joining, .start_mpi = true, .timeout = 200};
    assert_ok(weft_world_join(&joining, &world));
    weft_context_options shared = {.size = sizeof shared, .device = "reference", .world = world};
    assert_ok(weft_context_create(&shared, &context));
    copy_fixture("letters", "own");
    char first[PATH_MAX] = "";
    snprintf(first, sizeof first, "%s", scratch_path("own"));
    assert_ok(weft_world_broadcast(world, first, sizeof first));
    assert_ok(
        weft_dataset_open(weft_world_rank(world) < 2 ? first : scratch_path("own"), &dataset));
    const struct CMUnitTest tests[] = {cmocka_unit_test(only_the_first_writes_and_all_agree),
                                       cmocka_unit_test(a_process_that_differs_stops_all)};
    /* The first failure ends this process, and mpirun then ends the others. */
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    weft_dataset_destroy(dataset);
    weft_context_destroy(context);
    assert_ok(weft_world_leave(world, WEFT_OK));
    return failures;
}
