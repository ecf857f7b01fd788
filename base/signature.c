#include "base/signature.h"

#include "base/status.h"

#include <string.h>

typedef struct signature {
    const char *bytes;
    size_t size;
} signature;
#define BYTES(literal) {literal, sizeof(literal) - 1}

typedef struct file_kind {
    signature starts[6];
    unsigned mistaken_for; /* Of weft_content. */
    const char *news;
} file_kind;

enum {
    TEXT_OR_FORMAT = WEFT_CONTENT_FORMAT | WEFT_CONTENT_PROSE,
    NOT_PROSE = WEFT_CONTENT_FORMAT | WEFT_CONTENT_NUMBERS,
    ANYTHING = TEXT_OR_FORMAT | WEFT_CONTENT_NUMBERS,
};

static const char wide_text[] = "UTF-16 or UTF-32 text; save it as UTF-8";

static const file_kind kinds[] = {
    {{BYTES("version https://git-lfs")},
     ANYTHING,
     "a Git LFS pointer, and not the file itself; fetch that with `git lfs pull`"},
    {{BYTES("<!DOCTYPE"), BYTES("<!doctype"), BYTES("<html"), BYTES("<HTML"), BYTES("<head"),
      BYTES("<?xml")},
     NOT_PROSE,
     "a web page, probably a server's error; download the raw file again, with a token if it is "
     "gated"},
    {{BYTES("Access to model "), BYTES("Access to dataset ")},
     NOT_PROSE,
     "the hub's refusal of a gated file; accept the terms on the hub, and download it again with "
     "a token"},
    {{BYTES("Invalid username or password."), BYTES("Entry not found"),
      BYTES("Repository not found")},
     NOT_PROSE,
     "an error from the hub; check the address and download it again, with a token if it is gated "
     "or private"},
    {{BYTES("\x80\x02"), BYTES("\x80\x03"), BYTES("\x80\x04"), BYTES("\x80\x05")},
     TEXT_OR_FORMAT,
     WEFT_PICKLE_NEWS},
    {{BYTES("PK\3\4")},
     TEXT_OR_FORMAT,
     "a zip archive, which needs unpacking, or else " WEFT_PICKLE_NEWS},
    {{BYTES("GGUF\1\0"), BYTES("GGUF\2\0"), BYTES("GGUF\3\0")}, TEXT_OR_FORMAT, WEFT_GGUF_NEWS},
    {{BYTES("\x93NUMPY")},
     TEXT_OR_FORMAT,
     "a NumPy file; save tensors with safetensors.numpy.save_file, and ids as text"},
    {{BYTES("PAR1\x15"), BYTES("ARROW1\0")},
     TEXT_OR_FORMAT,
     "a Parquet or Arrow table; convert it to JSON Lines, which `weft pack` reads"},
    {{BYTES("\x1F\x8B"), BYTES("\x28\xB5\x2F\xFD"), BYTES("\xFD\x37zXZ"), BYTES("BZh91AY&SY")},
     TEXT_OR_FORMAT,
     "compressed; unpack it first"},
    {{BYTES("\xFF\xFE"), BYTES("\xFE\xFF"), BYTES("\0\0\xFE\xFF")}, TEXT_OR_FORMAT, wide_text},
};

static bool starts_with(signature head, signature start) {
    return start.size && head.size >= start.size &&
           memcmp(head.bytes, start.bytes, start.size) == 0;
}

size_t weft_byte_order_mark(const void *head, size_t size) {
    static const signature mark = BYTES("\xEF\xBB\xBF");
    return starts_with((signature){head, size}, mark) ? mark.size : 0;
}

/* Servers often put empty lines before a page. */
static signature past_blanks(signature head) {
    size_t at = weft_byte_order_mark(head.bytes, head.size);
    while (at < head.size && head.bytes[at] && strchr(" \t\r\n", head.bytes[at]))
        at++;
    return at ? (signature){head.bytes + at, head.size - at} : head;
}

/* In UTF-16 without a byte-order mark, every other byte of ASCII is zero. */
static bool alternates_zeros(signature head) {
    const size_t sample = 8;
    for (size_t i = 1; i < sample && i < head.size; i++)
        if (!head.bytes[i] == !head.bytes[i - 1])
            return false;
    return head.size >= sample;
}

weft_status weft_check_signature(const void *head, size_t size, weft_content expected) {
    signature whole = {head, size < WEFT_SIGNATURE_BYTES ? size : WEFT_SIGNATURE_BYTES};
    signature visible = past_blanks(whole);
    for (const file_kind *kind = kinds; kind < kinds + WEFT_COUNT(kinds); kind++)
        for (size_t i = 0; (kind->mistaken_for & expected) && i < WEFT_COUNT(kind->starts); i++)
            WEFT_EXPECT(!starts_with(visible, kind->starts[i]), WEFT_E_INVALID, "it is %s",
                        kind->news);
    WEFT_EXPECT(expected == WEFT_CONTENT_NUMBERS || !alternates_zeros(whole), WEFT_E_INVALID,
                "it is %s", wide_text);
    return WEFT_OK;
}

bool weft_is_named_as_markup(const char *path) {
    static const char *const extensions[] = {".html", ".htm", ".xhtml", ".xml", ".svg"};
    const char *extension = strrchr(path, '.');
    for (size_t i = 0; extension && i < WEFT_COUNT(extensions); i++)
        if (strcasecmp(extension, extensions[i]) == 0)
            return true;
    return false;
}
