#include "codegen/cache.h"

#include "base/clock.h"
#include "base/file.h"

#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

static const size_t largest_entry = (size_t)256 << 20;

/* An entry is the image and then this. */
typedef struct trailer {
    weft_digest key, checksum;
} trailer;

weft_digest weft_digest_of(const void *data, size_t size) {
    XXH128_hash_t hash = XXH3_128bits(data, size);
    return (weft_digest){hash.low64, hash.high64};
}

char *weft_cache_default_folder(void) {
    static const char *const places[][2] = {
        {"WEFT_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/weft"}, {"HOME", "/.cache/weft"}};
    for (size_t i = 0; i < WEFT_COUNT(places); i++) {
        const char *root = getenv(places[i][0]);
        char *folder = NULL;
        if (root && root[0])
            return asprintf(&folder, "%s%s", root, places[i][1]) < 0 ? NULL : folder;
    }
    return NULL;
}

static char *entry_path(const char *folder, weft_digest key) {
    char *path = NULL;
    return asprintf(&path, "%s/%016" PRIx64 "%016" PRIx64 ".kernel", folder, key.high, key.low) < 0
               ? NULL
               : path;
}

/* Entries are machine code, so whoever can write one can act as this user. */
static bool is_private(const struct stat *info) {
    return info->st_uid == geteuid() && !(info->st_mode & (S_IWGRP | S_IWOTH));
}

/* It checks what it has opened, since a path can come to mean another file. Returns -1 for none. */
static int open_private(int folder, const char *name, int flags, struct stat *info) {
    int descriptor = openat(folder, name, flags | O_CLOEXEC);
    if (descriptor < 0 || (fstat(descriptor, info) == 0 && is_private(info)))
        return descriptor;
    close(descriptor);
    return -1;
}

static int open_entry(const char *folder, weft_digest key, struct stat *info) {
    int parent = open_private(AT_FDCWD, folder, O_PATH | O_DIRECTORY, info);
    if (parent < 0)
        return -1;
    char *path = entry_path(folder, key);
    int descriptor =
        path ? open_private(parent, basename(path), O_RDONLY | O_NOFOLLOW | O_NONBLOCK, info) : -1;
    free(path);
    close(parent);
    return descriptor;
}

/* Empty if there is none. A read that falls short fails the checksum. */
static weft_bytes read_entry(const char *folder, weft_digest key) {
    struct stat info;
    int descriptor = open_entry(folder, key, &info);
    if (descriptor < 0)
        return (weft_bytes){0};
    size_t size = (size_t)info.st_size;
    char *data = size && size <= largest_entry ? malloc(size) : NULL;
    ssize_t got = data ? read(descriptor, data, size) : 0;
    close(descriptor);
    return (weft_bytes){data, got > 0 ? (size_t)got : 0};
}

bool weft_cache_fetch(const char *folder, weft_digest key, weft_bytes *image) {
    weft_bytes entry = read_entry(folder, key);
    if (entry.size > sizeof(trailer)) {
        size_t size = entry.size - sizeof(trailer);
        trailer due = {key, weft_digest_of(entry.data, size)};
        if (memcmp(entry.data + size, &due, sizeof due) == 0) {
            entry.data[size] = '\0';
            *image = (weft_bytes){entry.data, size};
            return true;
        }
    }
    free(entry.data);
    return false;
}

static weft_status prepare_folder(const char *folder) {
    struct stat info;
    WEFT_RETURN_IF(weft_make_private_folders(folder));
    if (stat(folder, &info) != 0)
        return weft_file_error(folder, "open");
    WEFT_EXPECT(is_private(&info), WEFT_E_IO,
                "%s is not trusted as a cache, because %s: set WEFT_CACHE_DIR to a private folder",
                folder,
                info.st_uid == geteuid() ? "others can write to it" : "another user owns it");
    return WEFT_OK;
}

static weft_status write_entry(const char *folder, const char *path, weft_digest key,
                               const weft_bytes *image) {
    weft_status status = WEFT_OK;
    weft_file_writer writer = {0};
    struct stat old;
    trailer end = {key, weft_digest_of(image->data, image->size)};
    WEFT_REQUIRE(path, WEFT_E_MEMORY, "out of memory");
    WEFT_TRY(prepare_folder(folder));
    if (lstat(path, &old) == 0 && !S_ISREG(old.st_mode))
        unlink(path); /* The writer would follow a link, or wait at a pipe. */
    WEFT_TRY(weft_file_begin(path, &writer));
    if (fchmod(fileno(writer.stream), 0600) != 0)
        WEFT_TRY(weft_file_error(path, "protect"));
    fwrite(image->data, 1, image->size, writer.stream);
    fwrite(&end, sizeof end, 1, writer.stream);
done:
    return weft_file_finish(&writer, status);
}

weft_status weft_cache_store(const char *folder, weft_digest key, const weft_bytes *image) {
    char *path = entry_path(folder, key);
    weft_status status = write_entry(folder, path, key, image);
    free(path);
    return status;
}

/* A link, unlike a rename, fails if the name is taken. Some file systems have only renames. */
weft_status weft_cache_store_once(const char *folder, weft_digest key, const weft_bytes *image) {
    weft_status status = WEFT_OK;
    weft_bytes first = {0};
    char *path = entry_path(folder, key), *draft = NULL;
    if (!path || asprintf(&draft, "%s.%d-%" PRIx64, path, (int)gettid(), weft_now_ns()) < 0)
        draft = NULL;
    WEFT_REQUIRE(draft, WEFT_E_MEMORY, "out of memory");
    WEFT_TRY(write_entry(folder, draft, key, image));
    if (link(draft, path) != 0 && !weft_cache_fetch(folder, key, &first) &&
        rename(draft, path) != 0)
        status = weft_file_error(path, "write");
    unlink(draft);
done:
    free(first.data);
    free(draft);
    free(path);
    return status;
}
