/* Requests to the hub and to the hosts that it redirects to. Needs libcurl. */
#ifndef WEFT_MODELS_HUB_HTTP_H
#define WEFT_MODELS_HUB_HTTP_H

#include "models/hub/session.h"

typedef struct weft_http_request {
    const char *url; /* Redirects update it. */
    int64_t from;    /* Ask for the bytes from here on. */
    /* Receives the body of a 200 or 206, each part with its place in the file. If this is null the
     * request is a HEAD, which follows redirects only within the hub. */
    weft_status (*write)(void *user, int64_t offset, const char *data, size_t size);
    void *user;

    long code;      /* The last reply's HTTP status. */
    bool transient; /* Whether trying again might help. */
} weft_http_request;

/* Any whole reply is a success here, whatever its code. */
weft_status weft_http_send(weft_hub_session *session, weft_http_request *request);

/* A header of the last reply, valid until the next call; or null. */
const char *weft_http_header(const weft_hub_session *session, const char *name);

/* Explains a reply that is not what was asked for. */
__attribute__((returns_nonnull)) weft_status weft_http_refusal(const weft_hub_session *session,
                                                               long code);

#define WEFT_HTTP_ATTEMPTS 5

/* Waits as long as the server asked, or else the longer the more `failures` there have been. */
void weft_http_back_off(const weft_hub_session *session, int failures);

#endif
