#include "tests/faults/folder.h"

#include "base/file.h"
#include "tests/support/testing.h"

#include <ftw.h>
#include <string.h>

enum { DEEPEST = 8 };

static listing *filling;
static size_t root_length;

static int add_file(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)walk;
    if (kind != FTW_F)
        return 0;
    require(filling->count < MOST_FILES);
    listed_file *file = &filling->files[filling->count++];
    weft_bytes bytes = {0};
    assert_ok(weft_file_read(path, (size_t)info->st_size, &bytes));
    (void)snprintf(file->name, sizeof file->name, "%s", path + root_length + 1);
    file->content = weft_digest_of(bytes.data, bytes.size);
    free(bytes.data);
    return 0;
}

void list_folder(const char *folder, listing *out) {
    out->count = 0;
    filling = out;
    root_length = strlen(folder);
    require(nftw(folder, add_file, DEEPEST, FTW_PHYS) == 0);
    filling = NULL;
}

const listed_file *find_file(const listing *files, const char *name) {
    for (size_t i = 0; i < files->count; i++)
        if (strcmp(files->files[i].name, name) == 0)
            return &files->files[i];
    return NULL;
}

static int remove_file(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    return remove(path);
}

void remove_folder(const char *folder) {
    (void)nftw(folder, remove_file, DEEPEST, FTW_DEPTH | FTW_PHYS);
}
