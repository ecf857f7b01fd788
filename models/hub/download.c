#include "models/hub/http.h"

#if WEFT_WITH_CURL
#include "base/file.h"

#include <fcntl.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <string.h>
#include <unistd.h>

/* A file on its way into the cache. */
typedef struct transfer {
    weft_hub_session *session;
    const weft_hub_file *file;
    const char *path; /* Of the .incomplete file. */
    const char *url;  /* For the next request. */
    int descriptor;
    int64_t size; /* So far. */
} transfer;

static weft_status go_back_to(transfer *t, int64_t size) {
    t->size = size;
    return ftruncate(t->descriptor, size) == 0 ? WEFT_OK : weft_file_error(t->path, "write");
}

static weft_status store(void *user, int64_t offset, const char *data, size_t size) {
    transfer *t = user;
    WEFT_EXPECT(offset <= t->size, WEFT_E_IO, "the server sends from byte %lld instead of %lld",
                (long long)offset, (long long)t->size);
    if (offset < t->size) /* The server ignored the range, or widened it. */
        WEFT_RETURN_IF(go_back_to(t, offset));
    WEFT_EXPECT(t->file->size < 0 || t->size + (int64_t)size <= t->file->size, WEFT_E_IO,
                "the server sends more than the %lld bytes that it announced",
                (long long)t->file->size);
    while (size) {
        ssize_t written = pwrite(t->descriptor, data, size, t->size);
        if (written < 0)
            return weft_file_error(t->path, "write");
        data += written;
        size -= (size_t)written;
        t->size += written;
    }
    return weft_hub_report(t->session, t->file->name, t->size, t->file->size);
}

static weft_status request_rest(transfer *t, bool *transient) {
    weft_http_request request = {.url = t->url, .from = t->size, .write = store, .user = t};
    t->url = t->file->hub_url;
    weft_status status = weft_http_send(t->session, &request);
    *transient = request.transient;
    WEFT_RETURN_IF(status);
    if (request.code != 200 && request.code != 206)
        return weft_http_refusal(t->session, request.code);
    *transient = t->size < t->file->size;
    WEFT_EXPECT(!*transient, WEFT_E_UNAVAILABLE, "the server stopped after %lld of %lld bytes",
                (long long)t->size, (long long)t->file->size);
    return WEFT_OK;
}

/* Only attempts that get no further than the earlier ones count as failures. */
static weft_status complete(transfer *t) {
    int64_t furthest = t->size;
    for (int failures = 0; t->size != t->file->size;) {
        bool transient = false;
        weft_status status = request_rest(t, &transient);
        failures = t->size > furthest ? 0 : failures + 1;
        furthest = weft_max(furthest, t->size);
        if (!transient || failures == WEFT_HTTP_ATTEMPTS)
            return status;
        weft_status_free(status);
        weft_http_back_off(t->session, failures);
    }
    return WEFT_OK;
}

/* A blob is named by its SHA-256, or by git's SHA-1, which also covers a header. A name of another
 * length says nothing about the contents. */
static weft_status check_hash(const transfer *t, bool *intact) {
    size_t digits = strlen(t->file->blob);
    const struct nettle_hash *hash = digits == 40 ? &nettle_sha1 : &nettle_sha256;
    *intact = true;
    if (digits != (size_t)2 * hash->digest_size)
        return WEFT_OK;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    char chunk[32768];
    hash->init(&state);
    if (hash == &nettle_sha1) {
        int length = snprintf(chunk, sizeof chunk, "blob %lld", (long long)t->size);
        hash->update(&state, (size_t)length + 1, (const uint8_t *)chunk);
    }
    for (int64_t offset = 0; offset < t->size;) {
        ssize_t size = pread(t->descriptor, chunk, sizeof chunk, offset);
        if (size <= 0)
            return weft_file_error(t->path, "read");
        hash->update(&state, (size_t)size, (const uint8_t *)chunk);
        offset += size;
    }
    uint8_t digest[SHA256_DIGEST_SIZE];
    hash->digest(&state, hash->digest_size, digest);
    for (size_t i = 0; i < hash->digest_size; i++)
        snprintf(chunk + 2 * i, 3, "%02x", digest[i]);
    *intact = strcmp(chunk, t->file->blob) == 0;
    return WEFT_OK;
}

static weft_status complete_and_check(transfer *t) {
    if (t->size > t->file->size)
        WEFT_RETURN_IF(go_back_to(t, 0));
    bool resumed = t->size > 0;
    bool intact = false;
    WEFT_RETURN_IF(complete(t));
    WEFT_RETURN_IF(check_hash(t, &intact));
    if (intact)
        return WEFT_OK;
    WEFT_RETURN_IF(go_back_to(t, 0));
    WEFT_EXPECT(resumed, WEFT_E_IO, "the download does not match its checksum, and was discarded");
    return complete_and_check(t); /* The part from an earlier run may have been the bad one. */
}

weft_status weft_hub_download(weft_hub_session *session, const weft_hub_file *file,
                              const char *path) {
    weft_status status = WEFT_OK;
    transfer t = {.session = session, .file = file, .url = file->url};
    WEFT_HUB_FORMAT(session, t.path, "%s.incomplete", path);
    t.descriptor = open(t.path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (t.descriptor < 0)
        return weft_file_error(t.path, "write");
    t.size = weft_max(0, lseek(t.descriptor, 0, SEEK_END));
    WEFT_TRY(complete_and_check(&t));
    if (fsync(t.descriptor) != 0 || rename(t.path, path) != 0)
        status = weft_file_error(path, "write");
done:
    if (status && t.size == 0)
        unlink(t.path);
    close(t.descriptor);
    return status;
}
#endif
