/* Runs the commands that the manual shows: every `sh` block, and every `console` block, whose lines
 * after a "$ " command must be just what that prints. stage.sh has the files that they name. */
#include "base/dtype.h"
#include "base/file.h"
#include "tests/manual/pages.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <weft/safetensors.h>

static const char *run(const char *commands) {
    const char *script = write_scratch("commands.sh", commands);
    int status = system( // NOLINT(cert-env33-c): the shell is what is being tested.
        text_of("cd '%s' && '%s' '%s' >../out.txt 2>../err.txt </dev/null", scratch_path("stage"),
                source_path("tests/manual/stage.sh"), script));
    if (!WIFEXITED(status) || WEXITSTATUS(status) != 0)
        fail_at(__FILE__, __LINE__, "%s\nfailed: %s", commands,
                read_whole(scratch_path("err.txt")));
    return read_whole(scratch_path("out.txt"));
}

static void check_transcript(const char *text) {
    const char *end = strchr(text, '\n');
    require(strncmp(text, "$ ", 2) == 0);
    while (end[-1] == '\\')
        end = strchr(end + 1, '\n');
    assert_string_equal(run(text_of("%.*s", (int)(end - text) - 2, text + 2)), end + 1);
}

/* What is too slow or needs other machines must at least name scripts that exist. */
static void check_scripts_exist(const char *text) {
    static const char *const folders[] = {"scripts/", "bench/"};
    for (size_t i = 0; i < WEFT_COUNT(folders); i++)
        for (const char *at = text; (at = strstr(at, folders[i])); at++)
            assert_int_equal(
                access(source_path(text_of("%.*s", (int)strcspn(at, " \n"), at)), R_OK), 0);
}

static void its_commands_work(void **state) {
    const page *shown = *state;
    for (const block *b = shown->blocks; b < shown->blocks + shown->count; b++) {
        if (b->is_excused)
            check_scripts_exist(b->text);
        else if (strcmp(b->language, "sh") == 0)
            run(b->text);
        else if (strcmp(b->language, "console") == 0)
            check_transcript(b->text);
    }
    run("rm -rf tuned"); /* Several pages train into it, on different data. */
}

/* The generated text is the real model's, so only the part about passes can be compared. */
static void the_demo_prints_what_the_readme_shows(void **state) {
    (void)state;
    page readme;
    read_page("README.md", &readme);
    const char *printed = run("scripts/demo.sh | tr -d '\\0'"); /* The stand-in says any byte. */
    const char *line = strstr(readme.blocks[1].text, "What each pass did");
    assert_non_null(line);
    for (int length; (length = (int)strcspn(line, "\n")); line += length + 1)
        assert_contains(printed, text_of("%.*s\n", length, line));
}

/* graph.json is the one that graphs.md shows. */
static void write_graph_and_tensors(void) {
    static float values[6 * 8 * 64];
    static int32_t ids[] = {1, 2, 3, 4};
    page graphs;
    read_page("docs/graphs.md", &graphs);
    write_scratch("stage/graph.json", graphs.blocks[0].text);

    for (size_t i = 0; i < WEFT_COUNT(values); i++)
        values[i] = (float)(i % 13) / 13;
    DLTensor q = {values, {kDLCPU}, 4, weft_dtype_to_dlpack(WEFT_F32), (int64_t[]){1, 6, 8, 64}};
    DLTensor kv = q;
    kv.shape = (int64_t[]){1, 6, 2, 64};
    const weft_tensor inputs[] = {{"q", q}, {"kv", kv}, {"grad.o", q}};
    assert_ok(
        weft_safetensors_save(scratch_path("stage/in.safetensors"), inputs, WEFT_COUNT(inputs)));

    DLTensor row = {ids, {kDLCPU}, 2, weft_dtype_to_dlpack(WEFT_I32), (int64_t[]){1, 4}};
    const weft_tensor tokens[] = {{"input_ids", row}, {"labels", row}};
    assert_ok(weft_safetensors_save(scratch_path("stage/tokens.safetensors"), tokens,
                                    WEFT_COUNT(tokens)));
}

int main(void) {
    enum { SKIPPED = 77 };
    const bool has_cpu = WEFT_WITH_LLVM, has_cuda = WEFT_WITH_CUDA;
    if (!has_cpu || !has_cuda) {
        printf("built without the %s back end\n", has_cpu ? "cuda" : "cpu");
        return SKIPPED;
    }
    write_graph_and_tensors();
    const struct CMUnitTest demo[] = {cmocka_unit_test(the_demo_prints_what_the_readme_shows)};
    return test_each_page("commands", its_commands_work) + cmocka_run_group_tests(demo, NULL, NULL);
}
