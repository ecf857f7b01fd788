#include "models/hub/http.h"

#if WEFT_WITH_CURL
#include "base/array.h"

#include <curl/curl.h>
#include <string.h>
#include <strings.h>
#include <time.h>

enum { MOST_REDIRECTS = 10, LONGEST_WAIT_S = 60 };

/* One request and its reply. */
typedef struct exchange {
    CURL *curl;
    weft_http_request *request;
    int64_t offset; /* Of the next byte in the file, or -1 before the first. */
    weft_status write_failure;
} exchange;

static const char *header_of(CURL *curl, const char *name) {
    struct curl_header *header = NULL;
    CURLHcode result = curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header);
    return result == CURLHE_OK ? header->value : NULL;
}

/* A server may answer with another range than was asked for. */
static int64_t range_start(const exchange *state) {
    const char *range = header_of(state->curl, "Content-Range");
    const char *digits = range ? strpbrk(range, "0123456789") : NULL;
    return digits ? weft_min(strtoll(digits, NULL, 10), INT64_MAX / 2) : state->request->from;
}

static size_t receive(char *data, size_t unit, size_t size, void *user) {
    (void)unit; /* Always 1. */
    exchange *state = user;
    weft_http_request *request = state->request;
    long code = 0;
    curl_easy_getinfo(state->curl, CURLINFO_RESPONSE_CODE, &code);
    if (!request->write || (code != 200 && code != 206))
        return size;
    if (state->offset < 0)
        state->offset = code == 206 ? range_start(state) : 0;
    state->write_failure = request->write(request->user, state->offset, data, size);
    state->offset += (int64_t)size;
    return state->write_failure ? 0 : size;
}

/* Whether `url` has the hub's scheme, host and port. */
static bool is_on_hub(const weft_hub_session *session, const char *url) {
    static const CURLUPart parts[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    CURLU *hub = curl_url();
    CURLU *other = curl_url();
    bool same = curl_url_set(hub, CURLUPART_URL, session->endpoint, CURLU_GUESS_SCHEME) == 0 &&
                curl_url_set(other, CURLUPART_URL, url, CURLU_GUESS_SCHEME) == 0;
    for (size_t i = 0; same && i < WEFT_COUNT(parts); i++) {
        char *ours = NULL;
        char *theirs = NULL;
        same = curl_url_get(hub, parts[i], &ours, CURLU_DEFAULT_PORT) == 0 &&
               curl_url_get(other, parts[i], &theirs, CURLU_DEFAULT_PORT) == 0 &&
               curl_strequal(ours, theirs);
        curl_free(ours);
        curl_free(theirs);
    }
    curl_url_cleanup(hub);
    curl_url_cleanup(other);
    return same;
}

/* libcurl reads the proxy variables itself, but not those that name certificates. */
static void set_certificates(CURL *curl) {
    static const char *const bundles[] = {"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"};
    for (size_t i = 0; i < WEFT_COUNT(bundles); i++) {
        const char *bundle = weft_hub_variable(bundles[i]);
        if (bundle) {
            curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
            break;
        }
    }
    const char *folder = weft_hub_variable("SSL_CERT_DIR");
    if (folder)
        curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
}

static weft_status connect_once(weft_hub_session *session) {
    if (session->connection)
        return WEFT_OK;
    CURL *curl = session->connection = curl_easy_init();
    WEFT_EXPECT(curl, WEFT_E_UNAVAILABLE, "cannot start libcurl");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "weft/" WEFT_VERSION);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, 1L << 19);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    set_certificates(curl);
    return WEFT_OK;
}

void weft_hub_disconnect(weft_hub_session *session) {
    curl_easy_cleanup(session->connection);
}

static bool was_cut_short(CURLcode result) {
    return result == CURLE_PARTIAL_FILE || result == CURLE_RECV_ERROR ||
           result == CURLE_SEND_ERROR || result == CURLE_GOT_NOTHING || result == CURLE_HTTP2 ||
           result == CURLE_HTTP2_STREAM;
}

static weft_status exchange_once(weft_hub_session *session, weft_http_request *request) {
    CURL *curl = session->connection;
    exchange state = {.curl = curl, .request = request, .offset = -1};
    bool is_head = !request->write;
    long patience = is_head ? session->reply_timeout : session->download_timeout;
    char reason[CURL_ERROR_SIZE] = "";
    char range[32];
    snprintf(range, sizeof range, "%lld-", (long long)request->from);
    curl_easy_setopt(curl, CURLOPT_URL, request->url);
    curl_easy_setopt(curl, is_head ? CURLOPT_NOBODY : CURLOPT_HTTPGET, 1L);
    curl_easy_setopt(curl, CURLOPT_RANGE, request->from ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER,
                     is_on_hub(session, request->url) ? session->token : NULL);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, patience);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, patience);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &state);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, NULL);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &request->code);

    request->transient = false;
    if (state.write_failure)
        return state.write_failure;
    if (result != CURLE_OK) {
        /* A hub that cannot be reached is reported at once; a download is worth waiting for. */
        bool unreachable = result == CURLE_OPERATION_TIMEDOUT || result == CURLE_COULDNT_CONNECT ||
                           result == CURLE_COULDNT_RESOLVE_HOST ||
                           result == CURLE_SSL_CONNECT_ERROR;
        request->transient = was_cut_short(result) || (unreachable && !is_head);
        return WEFT_FAIL(WEFT_E_UNAVAILABLE, "no whole reply from %s: %s", session->endpoint,
                         *reason ? reason : curl_easy_strerror(result));
    }
    long code = request->code;
    request->transient = code == 408 || code == 429 || code == 500 || (code >= 502 && code <= 504);
    return WEFT_OK;
}

weft_status weft_http_send(weft_hub_session *session, weft_http_request *request) {
    WEFT_RETURN_IF(connect_once(session));
    for (int redirects = 0; redirects <= MOST_REDIRECTS; redirects++) {
        WEFT_RETURN_IF(exchange_once(session, request));
        const char *next = NULL;
        curl_easy_getinfo(session->connection, CURLINFO_REDIRECT_URL, &next);
        if (!next)
            return WEFT_OK;
        WEFT_HUB_FORMAT(session, request->url, "%s", next);
        if (!request->write && !is_on_hub(session, next))
            return WEFT_OK;
    }
    return WEFT_FAIL(WEFT_E_UNAVAILABLE, "%s redirects without end", session->endpoint);
}

const char *weft_http_header(const weft_hub_session *session, const char *name) {
    return header_of(session->connection, name);
}

weft_status weft_http_refusal(const weft_hub_session *session, long code) {
    const char *error = weft_http_header(session, "X-Error-Code");
    if (!error)
        error = "";
    const char *advice =
        session->token ? "check that your token may read it" : "set HF_TOKEN to a token of yours";
    if (strcmp(error, "GatedRepo") == 0)
        return WEFT_FAIL(WEFT_E_UNAVAILABLE, "the model is gated: accept its terms at %s/%s and %s",
                         session->endpoint, session->id, advice);
    if (strcmp(error, "RevisionNotFound") == 0)
        return WEFT_FAIL(WEFT_E_NOT_FOUND, "the model has no revision \"%s\"",
                         session->options.revision);
    if (strcmp(error, "RepoNotFound") == 0 || code == 401)
        return WEFT_FAIL(WEFT_E_NOT_FOUND, "%s has no such model; if it is private, %s",
                         session->endpoint, advice);
    return WEFT_FAIL(WEFT_E_UNAVAILABLE, "%s %s, with HTTP status %ld", session->endpoint,
                     code == 403 ? "denied access" : "refused the request", code);
}

void weft_http_back_off(const weft_hub_session *session, int failures) {
    int64_t milliseconds = 125L << failures;
    if (weft_http_header(session, "Retry-After")) {
        curl_off_t seconds = 0;
        curl_easy_getinfo(session->connection, CURLINFO_RETRY_AFTER, &seconds);
        milliseconds = 1000 * weft_max(0, weft_min(seconds, LONGEST_WAIT_S));
    }
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000}, NULL);
}
#endif
