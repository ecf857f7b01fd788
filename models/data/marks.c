#include "models/data/marks.h"

#include "base/array.h"

#include <inttypes.h>
#include <string.h>
#include <sys/xattr.h>
#include <xxhash.h>

enum { VERSION = 1 };

static const char attribute[] = "user.weft.marks";
static const weft_marks_header blank = {.magic = {'W', 'E', 'F', 'T', 'M', 'A', 'R', 'K'},
                                        .version = VERSION};

weft_marks_header weft_marks_header_for(const weft_mapping *file, uint64_t fingerprint) {
    weft_marks_header header = blank;
    header.fingerprint = fingerprint;
    header.checksum = XXH3_64bits(file->data + sizeof header, file->size - sizeof header);
    return header;
}

void weft_marks_announce(int index_descriptor, uint64_t fingerprint) {
    fsetxattr(index_descriptor, attribute, &fingerprint, sizeof fingerprint, 0);
}

/* The attribute outlives a rewrite of the index in place, and then has another fingerprint. */
static bool are_announced(const char *index, uint64_t fingerprint) {
    uint64_t noted = 0;
    return getxattr(index, attribute, &noted, sizeof noted) == sizeof noted && noted == fingerprint;
}

static weft_status check(const weft_data_paths *paths, uint64_t fingerprint, weft_marks *marks) {
    weft_marks_header header;
    const weft_mapping *file = &marks->file;
    WEFT_EXPECT(file->size >= sizeof header && !memcmp(file->data, blank.magic, sizeof blank.magic),
                WEFT_E_INVALID, "it is damaged, or weft did not write it");
    memcpy(&header, file->data, sizeof header);
    WEFT_EXPECT(header.version == VERSION, WEFT_E_UNSUPPORTED,
                "its format has version %" PRIu64 ", but this weft reads %d", header.version,
                VERSION);
    WEFT_EXPECT(header.fingerprint == fingerprint, WEFT_E_INVALID,
                "it belongs to other data than %s now holds: pack again, or remove it",
                paths->tokens);
    WEFT_EXPECT(header.checksum == weft_marks_header_for(file, fingerprint).checksum,
                WEFT_E_INVALID, "it is damaged: its checksum does not match");
    marks->items = (const uint64_t *)(file->data + sizeof header);
    marks->count = (file->size - sizeof header) / sizeof *marks->items;
    marks->checksum = header.checksum;
    for (size_t i = 1; i < marks->count; i++)
        WEFT_EXPECT(marks->items[i - 1] < marks->items[i], WEFT_E_INVALID,
                    "mark %zu is out of order", i);
    return WEFT_OK;
}

weft_status weft_marks_open(const weft_data_paths *paths, uint64_t fingerprint, weft_marks *out) {
    weft_status status = weft_map_path(paths->marks, &out->file);
    if (weft_status_code(status) != WEFT_E_NOT_FOUND)
        return status ? status
                      : weft_status_wrap(check(paths, fingerprint, out), "%s", paths->marks);
    weft_status_free(status);
    WEFT_EXPECT(!are_announced(paths->index, fingerprint), WEFT_E_NOT_FOUND,
                "%s is missing, and it says where documents start and what is scored: bring it "
                "along, or pack again",
                paths->marks);
    return WEFT_OK;
}

static int64_t position_of(const weft_marks *marks, size_t i) {
    return i < marks->count ? (int64_t)(marks->items[i] >> WEFT_MARK_SHIFT) : INT64_MAX;
}

void weft_marks_apply(const weft_marks *marks, int64_t first, int64_t count, uint8_t *flags) {
    size_t i = 0;
    for (size_t beyond = marks->count; beyond - i > 1;) {
        size_t middle = i + (beyond - i) / 2;
        *(position_of(marks, middle) <= first ? &i : &beyond) = middle;
    }
    for (; position_of(marks, i) < first + count; i++) {
        int64_t begin = position_of(marks, i) - first;
        int64_t end = weft_min(position_of(marks, i + 1) - first, count);
        if (begin >= 0)
            flags[begin] |= marks->items[i] & WEFT_MARK_START;
        for (int64_t k = weft_max(begin, 0); k < end; k++)
            flags[k] |= marks->items[i] & WEFT_MARK_UNSCORED;
    }
}
