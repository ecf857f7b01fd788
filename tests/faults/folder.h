/* What a folder holds, to compare it before and after. */
#ifndef WEFT_TESTS_FAULTS_FOLDER_H
#define WEFT_TESTS_FAULTS_FOLDER_H

#include "codegen/cache.h"

enum { MOST_FILES = 32 };

typedef struct listed_file {
    char name[256]; /* With the path from the listed folder. */
    weft_digest content;
} listed_file;

typedef struct listing {
    listed_file files[MOST_FILES];
    size_t count;
} listing;

/* The files at any depth. */
void list_folder(const char *folder, listing *out);

const listed_file *find_file(const listing *files, const char *name);

/* The folder need not exist. */
void remove_folder(const char *folder);

#endif
