/* What data groups and weights at rest hold and send. */
#include "tests/models/training.h"
#include "tests/support/trace_reader.h"

#include "models/training/trainer.h"

typedef struct footprint {
    int64_t parameters, state_bytes, peak_bytes;
    const char *messages; /* Of rank 0, as "name:node ". */
} footprint;

static footprint train_a_step(weft_context_options options, const char *path) {
    options.device = "reference";
    options.trace = true;
    test_model opened =
        open_model_with(options, path, (weft_model_options){.random_weights = true});
    weft_trainer *trainer = new_trainer(opened.model, fast_settings());
    step_on(trainer, (weft_example[]){example_at(0, 8), example_at(9, 8)}, 2);
    footprint found = {trainer->trained.counts.trained_parameters, weft_state_bytes(trainer->state),
                       trace_peak(opened.context, "memory", 0),
                       trace_list(opened.context, "comm", 0, "node")};
    weft_trainer_destroy(trainer);
    close_model(opened);
    return found;
}

static const char *deep_model(void) {
    return write_scratch("deep/config.json",
                         "{\"model_type\": \"llama\", \"vocab_size\": 128, \"hidden_size\": 64,"
                         "\"intermediate_size\": 128, \"num_hidden_layers\": 16,"
                         "\"num_attention_heads\": 4, \"max_position_embeddings\": 64}");
}

static void groups_share_the_gradients_and_exchange_no_keys(void **state) {
    (void)state;
    footprint groups = train_a_step((weft_context_options){.data_groups = 4}, deep_model());
    /* A whole weight, and a quarter of the gradient, the master and the two moments. */
    assert_int_equal(groups.state_bytes, groups.parameters * (4 + 16 / 4));
    assert_contains(groups.messages, "reduce_scatter:layers.3.attention.backward ");
    assert_null(strstr(groups.messages, ":layers.3.attention "));
    assert_null(strstr(groups.messages, "send_recv"));
    assert_null(strstr(groups.messages, "all_to_all"));
}

static void weights_at_rest_are_never_all_whole(void **state) {
    (void)state;
    footprint found =
        train_a_step((weft_context_options){.data_groups = 4, .shard_weights = true}, deep_model());
    assert_in_range(found.state_bytes, found.parameters * 4, found.parameters * 41 / 10);
    assert_in_range(found.peak_bytes - found.state_bytes, 1, found.parameters * 4 / 2);
    assert_contains(found.messages, "all_gather:layers.3.attention ");
    assert_contains(found.messages, "all_gather:layers.3.attention.backward ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(groups_share_the_gradients_and_exchange_no_keys),
        cmocka_unit_test(weights_at_rest_are_never_all_whole),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
