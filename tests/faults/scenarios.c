/* What the scenarios share. */
#include "tests/faults/scenarios.h"

#include "tests/cli/samples.h"
#include "tests/faults/device_calls.h"
#include "tests/faults/folder.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

void prepare_scenarios(void) {
    write_samples();
    write_graphs();
    /* Other suites must not meet what a flawed trial stores. */
    const char *shared_cache = getenv("WEFT_CACHE_DIR");
    setenv(
        "WEFT_CACHE_DIR",
        text_of("%s/faults-%s", shared_cache ? shared_cache : scratch_path("cache"), test_device()),
        1);
    require(symlink(source_path("tests/fixtures"), scratch_path("fixtures")) == 0);
    require(chdir(scratch_path("")) == 0);
    if (strcmp(test_device(), "cuda") == 0)
        hook_simulator(); /* It uses Jansson too, which must not fail for it. */
    else
        hook_jansson();
}

bool asks_for(const scenario *subject, const char *word) {
    return subject->option && strstr(subject->option, word);
}

atomic_int warning_count;

static void count_warning(void *user, weft_log_level level, const char *message) {
    (void)user, (void)message;
    warning_count += level == WEFT_LOG_WARNING;
}

weft_context_options context_options(const scenario *subject) {
    bool shares = asks_for(subject, "shared");
    return (weft_context_options){
        .size = sizeof(weft_context_options),
        .device = test_device(),
        .cache_dir = asks_for(subject, "cold") ? "out/cache" : NULL,
        .threads = 1 + asks_for(subject, "threads"),
        .cuda_kernels = asks_for(subject, "checked") ? "checked" : "plain",
        .ranks = subject->ranks,
        .cp_mode = asks_for(subject, "ring") ? "ring" : NULL,
        .data_groups = 1 + asks_for(subject, "groups"),
        .expert_parallel = shares,
        .vocab_parallel = shares,
        .shard_weights = shares,
        .verify_passes = asks_for(subject, "verify"),
        .trace = asks_for(subject, "trace"),
        .recording = asks_for(subject, "trace") ? WEFT_RECORD_MEMORY : WEFT_RECORD_EVENTS,
        .log = count_warning,
    };
}

weft_context *create_context(const scenario *subject) {
    weft_context_options options = context_options(subject);
    if (asks_for(subject, "checked")) {
        char choices[PATH_MAX];
        (void)snprintf(choices, sizeof choices, "%s/choices", getenv("WEFT_CACHE_DIR"));
        remove_folder(choices);
    }
    weft_context *context = NULL;
    STEP(weft_context_create(&options, &context));
    return context;
}

void note_forecast(weft_forecast *forecast) {
    weft_plan_usage usage = {.size = sizeof usage};
    STEP(weft_forecast_total(forecast, 0, &usage));
    /* The other figures change when a pass is rolled back. */
    size_t figures[] = {weft_forecast_phase_count(forecast), usage.flops > 0};
    note_bytes(figures, sizeof figures);
    WATCHED(weft_forecast_destroy(forecast));
}
