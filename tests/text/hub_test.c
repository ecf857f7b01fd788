#include "tests/text/mock_hub.h"

#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>
#include <weft/hub.h>

/* The blob names are from `git hash-object` and `sha256sum`. */
#define CONFIG_BLOB "9e26dfeeb6e641a33dae4961196235bdb965b21b"
#define WEIGHTS_BLOB "71c480df93d6ae2f1efad1447c66c9525e316218cf51fc8d9ed832f2daf18b73"
#define WEIGHTS "abcdefghijklmnopqrstuvwxyz"

static const mock_file config = {"config.json", "{}", CONFIG_BLOB};
static const mock_file weights = {"model.safetensors", WEIGHTS, WEIGHTS_BLOB};
static const mock_file shards[] = {
    {"model.safetensors.index.json",
     "{\"weight_map\": {\"x\": \"one.safetensors\", \"y\": \"two.safetensors\", "
     "\"z\": \"one.safetensors\"}}",
     "5acfce5a8dbb42cea6527d3d1d9651603d5109b0"},
    {"one.safetensors", "1", "6b86b273ff34fce19d6b804eff5a3f5747ada4eaa22f1d49c01e52ddb7875b4b"},
    {"two.safetensors", "2", "d4735e3a265e16eee03f59718b9b5d03019c07d8b6c51f90da3a666eec13ab35"},
};
static const mock_file escaping_index = {"model.safetensors.index.json",
                                         "{\"weight_map\": {\"x\": \"../../x\"}}",
                                         "8bb6581c4258dac49888b46ba90c0f2ca81faa2d"};

static const char *home; /* HF_HOME, within the scratch folder. */
static const char *folder;
static const char *warning;

static int set_up(void **state) {
    (void)state;
    static const char *const variables[] = {
        "HF_HUB_CACHE",  "HF_HUB_OFFLINE",         "HF_TOKEN",
        "HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN", "http_proxy"};
    static int count;
    for (size_t i = 0; i < WEFT_COUNT(variables); i++)
        unsetenv(variables[i]);
    setenv("no_proxy", "*", 1);
    home = text_of("home-%d", count++);
    setenv("HF_HOME", scratch_path(home), 1);
    warning = "";
    start_hub(&(mock_hub){.files = {config, weights}});
    return 0;
}

static const char *in_model(const char *relative) {
    return text_of("%s/hub/models--org--model/%s", home, relative);
}

static bool is_cached(const char *relative) {
    return access(scratch_path(in_model(relative)), F_OK) == 0;
}

static void note_warning(void *user, weft_log_level level, const char *message) {
    (void)user, (void)level;
    warning = text_of("%s", message);
}

static weft_status fetch_with(weft_hub_options options) {
    char *result = NULL;
    options.size = sizeof options;
    options.log = note_warning;
    weft_status status = weft_hub_fetch("org/model", &options, &result);
    folder = text_of("%s", result ? result : "");
    weft_free(result);
    return status;
}

static weft_status fetch(void) {
    return fetch_with((weft_hub_options){0});
}

static const char *fetched(const char *name) {
    return read_whole(text_of("%s/%s", folder, name));
}

static void knows_ids_from_paths(void **state) {
    (void)state;
    static const char *const paths[] = {"", "/org", "a/b/c", "./a", "a/..", "a b", "a--b", "a/"};
    assert_true(weft_hub_is_id("gpt2") && weft_hub_is_id("Qwen/Qwen2.5-0.5B_x"));
    for (size_t i = 0; i < WEFT_COUNT(paths); i++)
        assert_false(weft_hub_is_id(paths[i]));
    assert_error(fetch_with((weft_hub_options){.revision = "../x"}), WEFT_E_INVALID, "revision");
}

static void works_offline_from_the_cache(void **state) {
    (void)state;
    setenv("HF_HUB_OFFLINE", "Yes", 1);
    assert_error(fetch(), WEFT_E_UNAVAILABLE, "org/model: the model is not in the cache");
    write_scratch(in_model("refs/main"), MOCK_COMMIT);
    write_scratch(in_model("snapshots/" MOCK_COMMIT "/config.json"), "{}");
    assert_ok(fetch_with((weft_hub_options){.skip_weights = true}));
    assert_error(fetch(), WEFT_E_UNAVAILABLE, "the checkpoint is not in the cache");
    write_scratch(in_model("snapshots/" MOCK_COMMIT "/model.safetensors"), WEIGHTS);
    assert_ok(fetch());
    assert_string_equal(fetched("model.safetensors"), WEIGHTS);
    assert_string_equal(hub_requests(), "");
}

static void fills_the_standard_layout(void **state) {
    (void)state;
    assert_ok(fetch());
    assert_string_equal(folder, scratch_path(in_model("snapshots/" MOCK_COMMIT)));
    assert_string_equal(read_whole(scratch_path(in_model("refs/main"))), MOCK_COMMIT);
    assert_string_equal(fetched("config.json"), "{}");
    assert_string_equal(fetched("model.safetensors"), WEIGHTS);
    char target[128] = "";
    require(readlink(text_of("%s/model.safetensors", folder), target, sizeof target - 1) > 0);
    assert_string_equal(target, "../../blobs/" WEIGHTS_BLOB);
    assert_true(is_cached(".no_exist/" MOCK_COMMIT "/tokenizer.json"));
    assert_false(is_cached("blobs/" WEIGHTS_BLOB ".incomplete"));
    assert_contains(hub_requests(), "HEAD /org/model/resolve/" MOCK_COMMIT "/model.safetensors");
}

static void a_lagging_mirror_leaves_no_mark(void **state) {
    (void)state;
    start_hub(&(mock_hub){.files = {config}, .is_mirror = true});
    assert_error(fetch(), WEFT_E_NOT_FOUND, "has neither");
    assert_false(is_cached(".no_exist"));
    start_hub(&(mock_hub){.files = {config, weights}});
    assert_ok(fetch());
}

static void a_refresh_retracts_a_note_of_absence(void **state) {
    (void)state;
    const char *note = ".no_exist/" MOCK_COMMIT "/model.safetensors";
    write_scratch(in_model(note), "");
    assert_ok(fetch_with((weft_hub_options){.refresh = true}));
    assert_false(is_cached(note));
}

static void a_warm_start_asks_nothing(void **state) {
    (void)state;
    assert_ok(fetch());
    start_hub(&(mock_hub){0});
    assert_ok(fetch());
    assert_ok(fetch_with((weft_hub_options){.revision = MOCK_COMMIT}));
    assert_string_equal(hub_requests(), "");
}

static void weights_come_only_when_needed(void **state) {
    (void)state;
    setenv("HF_HUB_CACHE", scratch_path("elsewhere"), 1);
    assert_ok(fetch_with((weft_hub_options){.skip_weights = true}));
    assert_contains(folder, "/elsewhere/models--org--model/");
    assert_null(strstr(hub_requests(), "safetensors"));
    assert_ok(fetch());
    assert_string_equal(fetched("model.safetensors"), WEIGHTS);
}

static void a_deleted_blob_is_fetched_again(void **state) {
    (void)state;
    assert_ok(fetch());
    require(unlink(scratch_path(in_model("blobs/" WEIGHTS_BLOB))) == 0);
    assert_ok(fetch());
    assert_string_equal(fetched("model.safetensors"), WEIGHTS);
}

static void refresh_moves_to_the_new_commit(void **state) {
    (void)state;
    const char *newer = "ffffffffffffffffffffffffffffffffffffffff";
    assert_ok(fetch());
    start_hub(&(mock_hub){.files = {config, weights}, .commit = newer});
    assert_ok(fetch_with((weft_hub_options){.refresh = true}));
    assert_contains(folder, newer);
    assert_string_equal(read_whole(scratch_path(in_model("refs/main"))), newer);
    assert_string_equal(fetched("model.safetensors"), WEIGHTS);
    assert_null(strstr(hub_requests(), "GET")); /* The blobs have not changed. */
}

static void an_unreachable_hub_leaves_the_cache(void **state) {
    (void)state;
    assert_ok(fetch());
    stop_hub();
    assert_ok(fetch_with((weft_hub_options){.refresh = true}));
    assert_contains(warning, "using what is cached");
    assert_error(fetch_with((weft_hub_options){.revision = "v2"}), WEFT_E_UNAVAILABLE, "127.0.0.1");
}

static void fetches_every_shard(void **state) {
    (void)state;
    start_hub(&(mock_hub){.files = {config, shards[0], shards[1]}});
    assert_error(fetch(), WEFT_E_NOT_FOUND, "the model has no two.safetensors");
    assert_false(is_cached("refs/main"));
    start_hub(&(mock_hub){.files = {config, shards[0], shards[1], shards[2]}});
    assert_ok(fetch_with((weft_hub_options){.refresh = true}));
    assert_string_equal(fetched("one.safetensors"), "1");
    assert_string_equal(fetched("two.safetensors"), "2");
}

static void the_token_goes_only_to_the_hub(void **state) {
    (void)state;
    write_scratch(text_of("%s/token", home), "saved\n");
    assert_ok(fetch_with((weft_hub_options){.skip_weights = true}));
    assert_contains(hub_requests(), "hub GET /cached/org/model/config.json from=0 token=saved\n");
    setenv("HF_TOKEN", "given", 1);
    assert_ok(fetch());
    assert_contains(hub_requests(), "/model.safetensors from=0 token=given\n");
    assert_contains(hub_requests(), "storage GET /model.safetensors from=0 token=none\n");
}

static void no_redirect_takes_the_token_along(void **state) {
    for (int link = OTHER_PORT; link <= HUB_AS_USER; link++) {
        set_up(state);
        setenv("HF_TOKEN", "given", 1);
        start_hub(&(mock_hub){.files = {config, weights}, .link = link, .cut_after = 20});
        assert_ok(fetch());
        /* The first GET follows the reply to a HEAD, and the second that to a GET. */
        assert_contains(hub_requests(), "/model.safetensors from=0 token=none\n");
        assert_contains(hub_requests(), "/model.safetensors from=20 token=given\nstorage GET ");
        assert_contains(hub_requests(), "/model.safetensors from=20 token=none\n");
    }
}

static void the_token_is_never_shown(void **state) {
    (void)state;
    setenv("HF_TOKEN", "secret", 1);
    char *description = NULL;
    assert_ok(weft_hub_describe(&description));
    assert_contains(description, "with a token");
    assert_null(strstr(description, "secret"));
    weft_free(description);
    assert_ok(fetch());
    assert_contains(hub_requests(), "token=secret\n");
    stop_hub();
    assert_ok(fetch_with((weft_hub_options){.refresh = true}));
    require(*warning && !strstr(warning, "secret"));
}

static void uses_the_proxy(void **state) {
    (void)state;
    const char *unreachable = text_of("%s", getenv("HF_ENDPOINT"));
    start_hub(&(mock_hub){.files = {config}});
    setenv("http_proxy", text_of("%s", getenv("HF_ENDPOINT")), 1);
    setenv("HF_ENDPOINT", unreachable, 1);
    unsetenv("no_proxy");
    unsetenv("NO_PROXY");
    assert_ok(fetch_with((weft_hub_options){.skip_weights = true}));
    assert_contains(hub_requests(), text_of("HEAD %sorg/model/resolve/main/", unreachable));
}

static void survives_a_busy_hub_and_cut_connections(void **state) {
    (void)state;
    start_hub(&(mock_hub){.files = {config, weights},
                          .refusal = "503 Busy\r\nRetry-After: 0",
                          .refusals = 3,
                          .cut_after = 10});
    assert_ok(fetch());
    assert_string_equal(fetched("model.safetensors"), WEIGHTS);
    assert_contains(hub_requests(), "storage GET /model.safetensors from=20 ");
}

static void survives_every_kind_of_cut(void **state) {
    const mock_hub hubs[] = {
        {.files = {config, weights}, .cut_after = 3}, /* More cuts than there are attempts. */
        {.files = {config, weights}, .cut_after = 10, .resets = true},
        {.files = {config, weights}, .cut_after = 10, .links_expire = true},
        {.files = {config, weights}, .cut_after = 10, .range_shift = -2},
    };
    for (size_t i = 0; i < WEFT_COUNT(hubs); i++) {
        set_up(state);
        start_hub(&hubs[i]);
        assert_ok(fetch());
        assert_string_equal(fetched("model.safetensors"), WEIGHTS);
    }
}

static void assert_only_a_part_is_kept(void) {
    assert_false(is_cached("blobs/" WEIGHTS_BLOB));
    assert_false(is_cached("refs/main"));
    assert_string_equal(read_whole(scratch_path(in_model("blobs/" WEIGHTS_BLOB ".incomplete"))),
                        "abcdefghij");
}

static void gives_up_without_progress(void **state) {
    (void)state;
    start_hub(&(mock_hub){.files = {config, weights}, .cut_after = 10, .ignores_range = true});
    assert_error(fetch(), WEFT_E_UNAVAILABLE, "model.safetensors: no whole reply");
    int retries = 0;
    for (const char *at = hub_requests(); (at = strstr(at, "from=10 token=none\nstorage")); at++)
        retries++;
    assert_int_equal(retries, 5);
    assert_only_a_part_is_kept();
}

static void refuses_a_range_that_leaves_a_gap(void **state) {
    (void)state;
    start_hub(&(mock_hub){.files = {config, weights}, .cut_after = 10, .range_shift = 2});
    assert_error(fetch(), WEFT_E_IO, "sends from byte 12 instead of 10");
    assert_only_a_part_is_kept();
}

static bool cancel_within_weights(void *user, const char *task, int64_t done, int64_t total) {
    (void)user;
    return strcmp(task, "model.safetensors") != 0 || done != 10 || total != 26;
}

static void resumes_after_cancelling(void **state) {
    (void)state;
    start_hub(&(mock_hub){.files = {config, weights}, .cut_after = 10});
    assert_error(fetch_with((weft_hub_options){.progress = cancel_within_weights}),
                 WEFT_E_CANCELLED, "model.safetensors");
    assert_false(is_cached("blobs/" WEIGHTS_BLOB));
    start_hub(&(mock_hub){.files = {config, weights}});
    assert_ok(fetch());
    assert_string_equal(fetched("model.safetensors"), WEIGHTS);
    assert_contains(hub_requests(), "storage GET /model.safetensors from=10 ");
    assert_null(strstr(hub_requests(), "storage GET /model.safetensors from=0 "));
}

static void starts_over_if_the_range_is_ignored(void **state) {
    (void)state;
    write_scratch(in_model("blobs/" WEIGHTS_BLOB ".incomplete"), "abcde");
    start_hub(&(mock_hub){.files = {config, weights}, .ignores_range = true});
    assert_ok(fetch());
    assert_string_equal(fetched("model.safetensors"), WEIGHTS);
    assert_null(strstr(hub_requests(), "storage GET /model.safetensors from=0 "));
}

static void starts_over_if_the_old_part_is_damaged(void **state) {
    (void)state;
    write_scratch(in_model("blobs/" WEIGHTS_BLOB ".incomplete"), "#####");
    assert_ok(fetch());
    assert_string_equal(fetched("model.safetensors"), WEIGHTS);
}

/* Stands for another process, which finishes its download once weft has begun to wait. */
static bool finish_and_unlock(void *lock, const char *task, int64_t done, int64_t total) {
    (void)done, (void)total;
    if (strstr(task, "waiting")) {
        write_scratch(in_model("blobs/" WEIGHTS_BLOB), WEIGHTS);
        close(*(int *)lock);
    }
    return true;
}

static void waits_for_another_download(void **state) {
    (void)state;
    const char *path = text_of("%s/hub/.locks/models--org--model/" WEIGHTS_BLOB ".lock", home);
    int lock = open(write_scratch(path, ""), O_RDWR);
    require(lock >= 0 && flock(lock, LOCK_EX) == 0);
    assert_ok(fetch_with((weft_hub_options){.progress = finish_and_unlock, .user = &lock}));
    assert_string_equal(fetched("model.safetensors"), WEIGHTS);
    assert_null(strstr(hub_requests(), "storage"));
}

typedef struct failure {
    const char *name;
    mock_hub hub;
    weft_code code;
    const char *message;
} failure;

static void is_explained(void **state) {
    const failure *row = *state;
    set_up(NULL);
    start_hub(&row->hub);
    setenv("HF_TOKEN", "secret", 1);
    weft_status status = fetch();
    assert_null(strstr(weft_status_message(status), "secret"));
    weft_status_free(status);
    set_up(NULL);
    start_hub(&row->hub);
    assert_error(fetch(), row->code, row->message);
    assert_false(is_cached("refs/main"));
    assert_false(is_cached("blobs/" WEIGHTS_BLOB));
    assert_false(is_cached("blobs/" WEIGHTS_BLOB ".incomplete"));
}

#define REFUSING(head) {.refusal = (head), .refusals = 100}

static int run_failures(void) {
    const failure failures[] = {
        {"gated", REFUSING("401 No\r\nX-Error-Code: GatedRepo"), WEFT_E_UNAVAILABLE,
         "/org/model and set HF_TOKEN"},
        {"unknown", REFUSING("401 No"), WEFT_E_NOT_FOUND, "has no such model; if it is private"},
        {"unknown to a mirror", REFUSING("404 No"), WEFT_E_NOT_FOUND, "has no such model"},
        {"revision", REFUSING("404 No\r\nX-Error-Code: RevisionNotFound"), WEFT_E_NOT_FOUND,
         "no revision \"main\""},
        {"always busy", REFUSING("429 No\r\nRetry-After: 0"), WEFT_E_UNAVAILABLE, "status 429"},
        {"redirect loop", REFUSING("302 Go\r\nLocation: /x"), WEFT_E_UNAVAILABLE, "redirects"},
        {"not a hub", REFUSING("200 OK"), WEFT_E_UNAVAILABLE, "X-Repo-Commit"},
        {"commit as a path", {.files = {config}, .commit = "../x"}, WEFT_E_UNAVAILABLE, "Commit"},
        {"blob as a path", {.files = {{"config.json", "{}", "../x"}}}, WEFT_E_UNAVAILABLE, "ETag"},
        {"shard as a path", {.files = {config, escaping_index}}, WEFT_E_INVALID, "weight_map"},
        {"no safetensors", {.files = {config}}, WEFT_E_NOT_FOUND, "neither model.safetensors"},
        {"altered file", {.files = {{"config.json", "[]", CONFIG_BLOB}}}, WEFT_E_IO, "checksum"},
        {"altered weights",
         {.files = {config, {weights.name, "other", WEIGHTS_BLOB}}},
         WEFT_E_IO,
         "model.safetensors: the download does not match its checksum"},
    };
    return RUN_TABLE(failures, is_explained);
}

#define TEST(function) cmocka_unit_test_setup(function, set_up)

int main(void) {
    const struct CMUnitTest offline[] = {TEST(knows_ids_from_paths),
                                         TEST(works_offline_from_the_cache)};
    const struct CMUnitTest online[] = {
        TEST(fills_the_standard_layout),
        TEST(a_lagging_mirror_leaves_no_mark),
        TEST(a_refresh_retracts_a_note_of_absence),
        TEST(a_warm_start_asks_nothing),
        TEST(weights_come_only_when_needed),
        TEST(a_deleted_blob_is_fetched_again),
        TEST(refresh_moves_to_the_new_commit),
        TEST(an_unreachable_hub_leaves_the_cache),
        TEST(fetches_every_shard),
        TEST(the_token_goes_only_to_the_hub),
        TEST(no_redirect_takes_the_token_along),
        TEST(the_token_is_never_shown),
        TEST(uses_the_proxy),
        TEST(survives_a_busy_hub_and_cut_connections),
        TEST(survives_every_kind_of_cut),
        TEST(gives_up_without_progress),
        TEST(refuses_a_range_that_leaves_a_gap),
        TEST(resumes_after_cancelling),
        TEST(starts_over_if_the_range_is_ignored),
        TEST(starts_over_if_the_old_part_is_damaged),
        TEST(waits_for_another_download),
    };
    int failed = cmocka_run_group_tests(offline, NULL, NULL);
    if (WEFT_WITH_CURL)
        failed += cmocka_run_group_tests(online, NULL, NULL) + run_failures();
    stop_hub();
    return failed;
}
