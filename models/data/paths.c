#include "models/data/paths.h"

#include <string.h>

weft_status weft_data_paths_make(const char *prefix, weft_data_paths *out) {
    WEFT_EXPECT(prefix, WEFT_E_INVALID, "a data set needs a prefix");
    const char *slash = strrchr(prefix, '/');
    const char *name = slash ? slash + 1 : prefix, *end = strrchr(name, '.');
    if (!end || (strcmp(end, ".bin") != 0 && strcmp(end, ".idx") != 0))
        end = name + strlen(name);
    WEFT_EXPECT(end > name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0, WEFT_E_INVALID,
                "\"%s\" is no prefix of a data set, as data/books is of data/books.bin", prefix);
    weft_arena *arena = &out->arena;
    out->prefix = weft_arena_format(arena, "%.*s", (int)(end - prefix), prefix);
    if (!out->prefix)
        return weft_out_of_memory();
    out->name = out->prefix + (name - prefix);
    out->folder = slash ? weft_arena_format(arena, "%.*s", (int)(name - prefix), prefix) : "./";
    out->tokens = weft_arena_format(arena, "%s.bin", out->prefix);
    out->index = weft_arena_format(arena, "%s.idx", out->prefix);
    out->marks = weft_arena_format(arena, "%s.marks", out->prefix);
    return out->folder && out->tokens && out->index && out->marks ? WEFT_OK : weft_out_of_memory();
}
