/* Saved caches, matrices and perplexity, through the command. */
#include "tests/cli/samples.h"

#include <math.h>
#include <unistd.h>
#include <weft/safetensors.h>

#define SIX " --max-new-tokens 6 --ignore-eos --device reference"
#define READ " --max-new-tokens 0 --device reference"

static void a_document_is_read_once_and_asked_about_often(void **state) {
    (void)state;
    write_scratch("document", "[1 2 3,\n4, 5]\n");
    assert_string_equal(succeed("generate bare --ids-file document --save-cache kv --cp 2" READ),
                        "");
    const char *whole = succeed("generate bare --ids 1,2,3,4,5,9 --ids 1,2,3,4,5,7,8" SIX);
    assert_string_equal(
        succeed("generate bare --load-cache kv --share-cache --ids 9 --ids 7,8 --cp 3" SIX), whole);
    outcome result = invoke("generate bare --load-cache kv --ids 9 --ids 7,8" SIX);
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "--share-cache");

    succeed("generate bare --load-cache kv --save-cache kv --ids 7" READ);
    assert_string_equal(succeed("generate bare --load-cache kv --ids 8" SIX),
                        succeed("generate bare --ids 1,2,3,4,5,7,8 --no-cache" SIX));
    result = invoke("generate bare --random-weights 1 --load-cache kv --ids 8" SIX);
    assert_int_equal(result.status, 1);
    assert_contains(result.err, "kv: it is a cache of another model");
}

static void a_failing_output_cuts_no_cache_short(void **state) {
    (void)state;
    succeed("generate bare --ids 1,2 --save-cache whole" SIX);
    assert_int_equal(invoke("generate bare --ids 1,2 --save-cache full >/dev/full" SIX).status, 1);
    assert_false(scratch_exists("full"));
    child running = start("generate bare --ids 1,2 --save-cache piped" SIX);
    close(running.out);
    running.out = -1;
    check_success(finish(running), __FILE__, __LINE__);
    assert_int_equal(system(text_of("cmp %s %s", scratch_path("whole"), scratch_path("piped"))), 0);
}

static void a_matrix_goes_in_and_comes_out(void **state) {
    (void)state;
    assert_string_equal(succeed("generate bare --inputs tokens.safetensors" SIX),
                        succeed("generate bare --ids 5,6,7,8 --chunk-size 3" SIX));
    succeed("generate bare --ids 5,6 --ids 7 --output matrix --pad-id 9" READ);
    weft_safetensors *file = NULL;
    assert_ok(weft_safetensors_open(scratch_path("matrix"), &file));
    assert_memory_equal(weft_safetensors_find(file, "input_ids")->tensor.data,
                        ((int32_t[]){5, 6, 7, 9}), 4 * sizeof(int32_t));
    weft_safetensors_destroy(file);
}

static double loss_of(const char *arguments) {
    const char *out = succeed("eval %s --device reference --json", arguments);
    double loss = strtod(json_at(out, "loss"), NULL);
    require(fabs(log(strtod(json_at(out, "perplexity"), NULL)) - loss) < 1e-7);
    return loss;
}

static void eval_gives_the_loss_of_run(void **state) {
    (void)state;
    succeed("run bare --inputs tokens.safetensors --output scores --device reference");
    weft_safetensors *file = NULL;
    assert_ok(weft_safetensors_open(scratch_path("scores"), &file));
    double wanted = *(float *)weft_safetensors_find(file, "loss")->tensor.data;
    weft_safetensors_destroy(file);
    require(fabs(loss_of("bare --ids 5,6,7,8") - wanted) < 1e-5);
    require(fabs(loss_of("bare --ids 5,6,7,8,9 --max-tokens 4 --chunk-size 2 --cp 3") - wanted) <
            1e-5);
    require(fabs(loss_of("bare --ids 5,6,7,8,1,2,3 --window 4") -
                 (wanted + loss_of("bare --ids 8,1,2,3")) / 2) < 1e-5);
}

static void eval_takes_fp8(void **state) {
    (void)state;
    double apart =
        fabs(loss_of("bare --ids 5,6,7,8 --fp8 current") - loss_of("bare --ids 5,6,7,8"));
    assert_true(apart > 1e-6 && apart < 0.1);
}

static void eval_reads_text_beyond_the_context(void **state) {
    (void)state;
    write_scratch("text", text_of("%070d", 0));
    const char *ids = succeed("tokenize model --prompt-file text");
    write_scratch("ids", ids);
    assert_true(loss_of("model --text text") == loss_of("bare --ids-file ids"));
    assert_contains(succeed("eval model --text text --device reference"),
                    "over 70 tokens, in windows of 32");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_document_is_read_once_and_asked_about_often),
        cmocka_unit_test(a_failing_output_cuts_no_cache_short),
        cmocka_unit_test(a_matrix_goes_in_and_comes_out),
        cmocka_unit_test(eval_gives_the_loss_of_run),
        cmocka_unit_test(eval_takes_fp8),
        cmocka_unit_test(eval_reads_text_beyond_the_context),
    };
    write_samples();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
