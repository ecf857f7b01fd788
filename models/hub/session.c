#include "models/hub/session.h"

#include "base/file.h"

#include <string.h>
#include <strings.h>

const char *weft_hub_variable(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static bool is_switched_on(const char *name) {
    static const char *const words[] = {"1", "on", "yes", "true"};
    const char *value = weft_hub_variable(name);
    for (size_t i = 0; value && i < WEFT_COUNT(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return false;
}

static long seconds_from(const char *name, long fallback) {
    const long day = 86400;
    const char *value = weft_hub_variable(name);
    long seconds = value ? strtol(value, NULL, 10) : 0;
    return seconds > 0 ? (long)weft_min(seconds, day) : fallback;
}

/* The path in the variable `name`, with "~/" expanded; else `child` within `parent`; else null. */
static weft_status path_from(weft_hub_session *session, const char *name, const char *parent,
                             const char *child, const char **out) {
    const char *home = weft_hub_variable("HOME");
    const char *value = weft_hub_variable(name);
    *out = value;
    if (value && home && strncmp(value, "~/", 2) == 0)
        WEFT_HUB_FORMAT(session, *out, "%s%s", home, value + 1);
    else if (!value && parent)
        WEFT_HUB_FORMAT(session, *out, "%s/%s", parent, child);
    return WEFT_OK;
}

static weft_status set_token(weft_hub_session *session, const char *text) {
    static const char blanks[] = " \t\r\n";
    text += strspn(text, blanks);
    int length = (int)strcspn(text, blanks);
    if (length)
        WEFT_HUB_FORMAT(session, session->token, "%.*s", length, text);
    return WEFT_OK;
}

static weft_status find_token(weft_hub_session *session, const char *hf_home) {
    const char *token = weft_hub_variable("HF_TOKEN");
    if (!token)
        token = weft_hub_variable("HUGGING_FACE_HUB_TOKEN");
    if (token)
        return set_token(session, token);
    const char *path = NULL;
    WEFT_RETURN_IF(path_from(session, "HF_TOKEN_PATH", hf_home, "token", &path));
    weft_bytes saved = {0};
    if (path) /* Public models need no token, so a file that cannot be read is no error. */
        weft_status_free(weft_file_read(path, 65536, &saved));
    weft_status status = saved.data ? set_token(session, saved.data) : WEFT_OK;
    free(saved.data);
    return status;
}

weft_status weft_hub_configure(weft_hub_session *session) {
    const char *caches = NULL;
    const char *hf_home = NULL;
    WEFT_RETURN_IF(
        path_from(session, "XDG_CACHE_HOME", weft_hub_variable("HOME"), ".cache", &caches));
    WEFT_RETURN_IF(path_from(session, "HF_HOME", caches, "huggingface", &hf_home));
    session->cache = session->options.cache_dir;
    if (!session->cache)
        WEFT_RETURN_IF(path_from(session, "HF_HUB_CACHE", hf_home, "hub", &session->cache));
    WEFT_EXPECT(session->cache, WEFT_E_UNAVAILABLE, "no folder for the cache: set HF_HOME or HOME");

    const char *endpoint = weft_hub_variable("HF_ENDPOINT");
    if (!endpoint)
        endpoint = "https://huggingface.co";
    size_t length = strlen(endpoint);
    while (length && endpoint[length - 1] == '/')
        length--;
    WEFT_HUB_FORMAT(session, session->endpoint, "%.*s", (int)length, endpoint);

    if (!WEFT_WITH_CURL)
        session->offline = "weft was built without libcurl (-DWEFT_WITH_CURL=OFF)";
    else if (is_switched_on("HF_HUB_OFFLINE"))
        session->offline = "HF_HUB_OFFLINE is set";
    session->reply_timeout = seconds_from("HF_HUB_ETAG_TIMEOUT", 10);
    session->download_timeout = seconds_from("HF_HUB_DOWNLOAD_TIMEOUT", 30);
    return find_token(session, hf_home);
}

weft_status weft_hub_report(const weft_hub_session *session, const char *task, int64_t done,
                            int64_t total) {
    const weft_hub_options *options = &session->options;
    WEFT_EXPECT(!options->progress ||
                    options->progress(options->user, task, done, weft_max(total, 0)),
                WEFT_E_CANCELLED, "the download was cancelled");
    return WEFT_OK;
}

bool weft_hub_is_hex(const char *text, size_t least, size_t most) {
    size_t length = text ? strspn(text, "0123456789abcdef") : 0;
    return text && text[length] == '\0' && length >= least && length <= most;
}

#if !WEFT_WITH_CURL
weft_status weft_hub_look_up(weft_hub_session *session, const char *revision, weft_hub_file *file) {
    (void)revision;
    return WEFT_FAIL(WEFT_E_UNAVAILABLE, "%s: %s", file->name, session->offline);
}

weft_status weft_hub_download(weft_hub_session *session, const weft_hub_file *file,
                              const char *path) {
    (void)path;
    return WEFT_FAIL(WEFT_E_UNAVAILABLE, "%s: %s", file->name, session->offline);
}

void weft_hub_disconnect(weft_hub_session *session) {
    (void)session;
}
#endif
