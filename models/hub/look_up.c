#include "models/hub/http.h"

#if WEFT_WITH_CURL
#include <curl/curl.h>
#include <string.h>

static weft_status make_url(weft_hub_session *session, const char *revision, const char *name,
                            const char **out) {
    char *escaped = curl_easy_escape(NULL, revision, 0);
    *out = escaped ? weft_arena_format(&session->strings, "%s/%s/resolve/%s/%s", session->endpoint,
                                       session->id, escaped, name)
                   : NULL;
    curl_free(escaped);
    return *out ? WEFT_OK : weft_out_of_memory();
}

static weft_status send_patiently(weft_hub_session *session, weft_http_request *request) {
    for (int attempt = 1;; attempt++) {
        weft_status status = weft_http_send(session, request);
        if (!request->transient || attempt == WEFT_HTTP_ATTEMPTS)
            return status;
        weft_status_free(status);
        weft_http_back_off(session, attempt);
    }
}

static weft_status read_blob_name(weft_hub_session *session, weft_hub_file *file) {
    const char *tag = weft_http_header(session, "X-Linked-Etag");
    if (!tag)
        tag = weft_http_header(session, "ETag");
    if (tag) {
        tag += strncmp(tag, "W/", 2) == 0 ? 2 : 0;
        tag += *tag == '"';
        WEFT_HUB_FORMAT(session, file->blob, "%.*s", (int)strcspn(tag, "\""), tag);
    }
    WEFT_EXPECT(weft_hub_is_hex(file->blob, 8, 128), WEFT_E_UNAVAILABLE,
                "%s did not answer as a hub does: no valid ETag for %s", session->endpoint,
                file->name);
    return WEFT_OK;
}

weft_status weft_hub_look_up(weft_hub_session *session, const char *revision, weft_hub_file *file) {
    weft_http_request request = {0};
    WEFT_RETURN_IF(make_url(session, revision, file->name, &request.url));
    WEFT_RETURN_IF(send_patiently(session, &request));
    const char *error = weft_http_header(session, "X-Error-Code");
    const char *commit = weft_http_header(session, "X-Repo-Commit");
    /* Mirrors answer with a bare 404, but so do proxies that are only lagging. */
    if (request.code == 404 && (!error || strcmp(error, "EntryNotFound") == 0)) {
        if (error && weft_hub_is_hex(commit, 40, 40))
            WEFT_HUB_FORMAT(session, file->commit, "%s", commit);
        return WEFT_OK;
    }
    if (request.code >= 400)
        return weft_http_refusal(session, request.code);

    WEFT_EXPECT(weft_hub_is_hex(commit, 40, 40), WEFT_E_UNAVAILABLE,
                "%s did not answer as a hub does: no valid X-Repo-Commit for %s", session->endpoint,
                file->name);
    WEFT_HUB_FORMAT(session, file->commit, "%s", commit);
    WEFT_RETURN_IF(read_blob_name(session, file));
    const char *size = weft_http_header(session, "X-Linked-Size");
    if (!size && request.code < 300)
        size = weft_http_header(session, "Content-Length");
    file->size = size ? strtoll(size, NULL, 10) : -1;
    file->url = request.url;
    file->exists = true;
    return make_url(session, file->commit, file->name, &file->hub_url);
}
#endif
