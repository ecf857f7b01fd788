/* Under mpirun, each call of each process fails in turn, and the others must not be left waiting.
 */
#include "tests/faults/folder.h"
#include "tests/faults/scenarios.h"
#include "tests/faults/sweep.h"

#include <mpi.h>
#include <unistd.h>

enum { PROCESSES = 2, TIMEOUT_SECONDS = 60 };

typedef struct results {
    int32_t last_token;
    float loss, gradient_norm;
} results;

static weft_status generate_and_save(weft_model *model, results *out) {
    weft_status status = WEFT_OK;
    weft_cache *cache = NULL;
    weft_generation *generation = NULL;
    weft_generate_options options = {.size = sizeof options, .cache_out = &cache};
    WEFT_TRY(
        weft_generate(model, &(weft_tokens){(int32_t[]){5, 6}, 2}, 1, 1, &options, &generation));
    out->last_token = weft_generation_tokens(generation, 0).ids[0];
    WEFT_TRY(weft_cache_save(cache, "out/cache"));
done:
    weft_generation_destroy(generation);
    weft_cache_destroy(cache);
    return status;
}

static weft_status train_and_save(weft_model *model, results *out) {
    weft_status status = WEFT_OK;
    weft_trainer *trainer = NULL;
    weft_training settings = {.size = sizeof settings};
    weft_step_report report = {.size = sizeof report};
    weft_example example = {(int32_t[]){5, 6, 7, 8}, (int32_t[]){6, 7, 8, 9}, 4};
    WEFT_TRY(weft_training_defaults(&settings));
    settings.folder = "out/tuned";
    WEFT_TRY(weft_trainer_create(model, &settings, &trainer));
    WEFT_TRY(weft_trainer_step(trainer, &example, 1, &report));
    WEFT_TRY(weft_trainer_save(trainer));
    out->loss = (float)report.loss;
    out->gradient_norm = (float)report.gradient_norm;
done:
    weft_trainer_destroy(trainer);
    return status;
}

static weft_status work(const scenario *subject, weft_world *world, results *out) {
    weft_status status = WEFT_OK;
    weft_context *context = NULL;
    weft_model *model = NULL;
    weft_context_options options = context_options(subject);
    options.world = world;
    WEFT_TRY(weft_context_create(&options, &context));
    WEFT_TRY(weft_model_open(context, subject->input, NULL, &model));
    WEFT_TRY(asks_for(subject, "train") ? train_and_save(model, out)
                                        : generate_and_save(model, out));
    WEFT_TRY(options.trace ? weft_context_save_trace(context, "out/trace.json") : WEFT_OK);
done:
    weft_model_destroy(model);
    weft_context_destroy(context);
    return status;
}

static bool in_any_process(bool condition) {
    require(MPI_Allreduce(MPI_IN_PLACE, &condition, 1, MPI_C_BOOL, MPI_LOR, MPI_COMM_WORLD) == 0);
    return condition;
}

/* As a program would, a process leaves at its first error. Gives whether all fared well. */
static bool join_and_work(const scenario *subject, bool *has_results, results *out) {
    weft_world *world = NULL;
    weft_world_options options = {sizeof options, &(MPI_Comm){MPI_COMM_WORLD},
                                  .timeout = TIMEOUT_SECONDS};
    assert_ok(weft_world_join(&options, &world));
    results got = {0};
    weft_status own = WEFT_OK;
    WATCHED(own = work(subject, world, &got));
    if (!own && !*has_results)
        *out = got;
    *has_results |= !own;
    weft_status all = weft_status_first(own, weft_world_leave(world, own));
    if (weft_status_code(all) == WEFT_E_TIMEOUT)
        report_flaw("%s", weft_status_message(all));
    if (in_any_process(all != WEFT_OK) && !all)
        report_flaw("a process did not hear of the other's failure");
    if (!in_any_process(fault_has_struck()) && all)
        report_flaw("%s", weft_status_message(all));
    weft_status_free(all);
    return !all;
}

static void in_world(const scenario *subject) {
    results got = {0};
    bool has_results = false;
    if (!join_and_work(subject, &has_results, &got)) {
        remove_folder("out/tuned"); /* Another process may have failed after it was written. */
        if (!join_and_work(subject, &has_results, &got))
            report_flaw("a second world failed too");
    }
    note_floats((float[]){(float)got.last_token, got.loss, got.gradient_norm}, 3);
}

static void survives_each_fault(void **state) {
    static const call none = {.function = ""};
    const scenario *subject = *state;
    int rank = 0;
    require(MPI_Comm_rank(MPI_COMM_WORLD, &rank) == 0);
    /* A failure may wait a while for the other's answer, so the default is a sample. */
    size_t stride = getenv("WEFT_TEST_FAULTS") ? 1 : 29;
    rehearse(subject);
    call_list targets = choose_targets(subject);
    for (int failing = 0; failing < PROCESSES; failing++) {
        uint64_t count = targets.count, tried = 0, struck = 0;
        require(MPI_Bcast(&count, 1, MPI_UINT64_T, failing, MPI_COMM_WORLD) == 0);
        for (size_t i = 0; i < count; i += stride, tried++) {
            alarm(2 * TIMEOUT_SECONDS);
            run_trial(subject, rank == failing ? &targets.items[i] : &none, &(bool){false});
            struck += fault_has_struck();
        }
        if (rank == failing) {
            print_message("rank %d: %zu of %zu faults struck\n", rank, (size_t)struck,
                          (size_t)tried);
            assert_true(tried > 0 && struck >= tried * 3 / 4);
        }
    }
    free(targets.items);
}

int main(void) {
    static const scenario scenarios[] = {
        {"generating", in_world, PROCESSES, "model", "trace", 1e-4},
        {"training", in_world, PROCESSES, "model", "train", 1e-4},
    };
    int level = 0;
    require(MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level) == 0);
    prepare_scenarios();
    int failures = RUN_TABLE(scenarios, survives_each_fault);
    return MPI_Finalize() || failures;
}
