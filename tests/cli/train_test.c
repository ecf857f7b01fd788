/* `weft train`: what it says, and what it leaves when it is stopped. */
#include "tests/cli/samples.h"

#include "base/clock.h"
#include "base/random.h"

#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define TRAIN "train model --data set --lr 0.01 --device reference "

static const char *line_of(const char *text, int index) {
    while (index-- > 0) {
        require(strchr(text, '\n'));
        text = strchr(text, '\n') + 1;
    }
    return text_of("%.*s", (int)strcspn(text, "\n"), text);
}

static double number_at(const char *text, int line, const char *key) {
    return strtod(json_at(line_of(text, line), key), NULL);
}

static void reports_steps_and_validation_as_json(void **state) {
    (void)state;
    const char *out = succeed(
        TRAIN
        "--batch-size 4 --epochs 2 --warmup 2 --mask-documents --validation set --out json --json");
    assert_string_equal(json_at(line_of(out, 0), "trained_parameters"), "14640");
    int steps = (int)number_at(out, 0, "steps");
    assert_in_range(steps, 4, 30);
    assert_true(number_at(out, 2, "step") == 1 && number_at(out, 2, "lr") == 0.005);
    assert_true(number_at(out, 2, "tokens") == 64 && number_at(out, 2, "scored_tokens") < 64);
    assert_true(number_at(out, steps + 1, "loss") < number_at(out, 2, "loss"));
    assert_string_equal(json_at(line_of(out, steps + 2), "saved"), "true");
    assert_true(number_at(out, steps + 3, "validation_loss") <
                number_at(out, 1, "validation_loss") - 1);
    succeed("generate json --prompt The --max-new-tokens 3 --device reference");
}

static void tells_people_its_size_and_pace(void **state) {
    (void)state;
    outcome result = invoke(
        "train bare --batch unlabelled.safetensors --steps 2 --freeze 'lm_*' --device reference");
    assert_int_equal(result.status, 0);
    assert_contains(result.err, "training 8240 of 14640 parameters");
    assert_contains(result.err, "nothing is saved");
    assert_contains(result.err, "step 2/2  loss ");
    assert_contains(result.err, "tokens/s  0:00:00 left\n");
}

static bool are_equal(const char *a, const char *b) {
    return system(text_of("diff -r %s %s", scratch_path(a), scratch_path(b))) == 0;
}

#define LONG_RUN TRAIN "--steps 60 --batch-size 2 --cp 2 --json "

/* The first line comes before the first step. */
static child start_and_await_line(const char *arguments, int lines) {
    child running = start(arguments);
    for (char next = 0; lines > 0 && read(running.out, &next, 1) == 1;)
        lines -= next == '\n';
    return running;
}

static void a_run_that_is_killed_at_random_ends_with_the_same_bits(void **state) {
    (void)state;
    int64_t begin = weft_now_ns();
    succeed(LONG_RUN "--out unbroken");
    uint64_t longest_wait = (uint64_t)(weft_now_ns() - begin) / 1000 / 20, seed = 1;
    int kills = 0;
    for (;; kills++) {
        child running = start_and_await_line(LONG_RUN "--out killed --save-every 1 --resume",
                                             1 + kills % 2 * 4);
        usleep((useconds_t)(weft_random_bits(&seed) % longest_wait));
        kill(running.id, SIGKILL);
        outcome result = finish(running);
        if (result.status != -SIGKILL || strstr(result.out, "{\"step\": 60, \"saved\"")) {
            assert_string_equal(result.err, "");
            break;
        }
        require(kills < 200);
    }
    assert_true(kills > 0);
    succeed(LONG_RUN "--out killed --resume");
    assert_true(are_equal("unbroken", "killed"));
}

static void an_interrupt_saves_its_step(void **state) {
    (void)state;
    child running = start_and_await_line(TRAIN "--steps 1000000 --out stopped --json", 2);
    kill(running.id, SIGTERM);
    outcome result = finish(running);
    assert_int_equal(result.status, 1);
    assert_string_equal(result.err, "weft: interrupted\n");
    const char *last = strrchr(result.out, '{');
    require(last && strstr(last, "saved"));
    assert_true(scratch_exists(text_of("stopped/optimizer-%s.safetensors", json_at(last, "step"))));
}

/* With most tensors frozen, the optimizer's file fits and the weights do not. */
static void a_full_disk_leaves_the_last_checkpoint(void **state) {
    (void)state;
    const char *run = TRAIN "--freeze '!(*norm*)' --resume --json";
    succeed("%s --steps 1 --out full", run);
    succeed("%s --steps 1 --out spare", run);
    struct rlimit usual;
    require(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){40000, usual.rlim_max});
    outcome result = invoke("%s --steps 2 --out full", run);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "model.safetensors: cannot write");
    assert_true(are_equal("spare", "full"));
}

static void a_run_that_diverges_keeps_its_last_checkpoint(void **state) {
    (void)state;
    succeed(TRAIN "--steps 2 --out good --json");
    outcome result = invoke(TRAIN "--steps 12 --lr 1e38 --out good --resume --json");
    assert_int_equal(result.status, 1);
    assert_contains(result.out, "\"loss\": null");
    assert_contains(result.err, "was skipped");
    assert_contains(result.err, "good keeps step 2");
    assert_true(scratch_exists("good/optimizer-2.safetensors"));
    assert_contains(invoke(TRAIN "--steps 99 --lr 1e38").err, "30 steps in a row");
}

static void it_resumes_for_more_epochs_but_not_with_other_weights(void **state) {
    (void)state;
    const char *run = TRAIN "--batch-size 5 --freeze '*.mlp.*' --out more --resume --json";
    double first = number_at(succeed("%s --random-weights 1", run), 0, "steps");
    assert_contains(invoke("%s --random-weights 2 --epochs 2", run).err, "another model");
    assert_contains(invoke("%s --epochs 2", run).err, "another model");
    assert_true(number_at(succeed("%s --random-weights 1 --epochs 2", run), 0, "steps") ==
                2 * first);
}

static void a_bad_id_costs_no_earlier_step(void **state) {
    (void)state;
    write_scratch("digits", text_of("%0300d", 0));
    finish(start("pack model --input digits --output foreign"));
    FILE *ids = fopen(scratch_path("foreign.bin"), "r+b");
    require(ids && fseek(ids, 100 * sizeof(uint16_t), SEEK_SET) == 0);
    require(fwrite(&(uint16_t){400}, sizeof(uint16_t), 1, ids) == 1 && fclose(ids) == 0);
    outcome result =
        invoke("train model --data foreign --seq-len 8 --out early --json --device reference");
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "foreign: example 1: id 400 is outside the vocabulary");
    assert_contains(result.out, "saved");
}

static void profiles_only_the_chosen_steps(void **state) {
    (void)state;
    succeed(TRAIN "--steps 6 --validation set --profile-steps 3:5 --trace trace.json --json");
    const char *trace = read_whole(scratch_path("trace.json"));
    int count = 0;
    for (const char *at = trace; (at = strstr(at, "{\"name\":\"adamw\",\"ph\":\"X\"")); at++)
        count++;
    assert_int_equal(count, 2 * 11); /* The gate and the up projection are one. */
    assert_null(strstr(trace, "\"cat\":\"pass\""));
    assert_contains(read_whole(scratch_path("trace.memory.json")), "\"peak\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reports_steps_and_validation_as_json),
        cmocka_unit_test(tells_people_its_size_and_pace),
        cmocka_unit_test(a_run_that_is_killed_at_random_ends_with_the_same_bits),
        cmocka_unit_test(an_interrupt_saves_its_step),
        cmocka_unit_test(a_full_disk_leaves_the_last_checkpoint),
        cmocka_unit_test(a_run_that_diverges_keeps_its_last_checkpoint),
        cmocka_unit_test(it_resumes_for_more_epochs_but_not_with_other_weights),
        cmocka_unit_test(a_bad_id_costs_no_earlier_step),
        cmocka_unit_test(profiles_only_the_chosen_steps),
    };
    write_samples();
    const char *text = "";
    for (int i = 0; i < 12; i++)
        text = text_of("%sThe count is %d.\n", text, i * i);
    write_scratch("text", text);
    finish(start("pack model --input text --format lines --seq-len 16 --output set"));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
