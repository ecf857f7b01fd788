/* The README and the pages in docs/, as their fenced blocks. */
#ifndef WEFT_TESTS_MANUAL_PAGES_H
#define WEFT_TESTS_MANUAL_PAGES_H

#include "tests/support/testing.h"

enum { MOST_BLOCKS = 32 };

typedef struct block {
    const char *language, *text;
    bool is_excused; /* The line before it is "<!-- not run: REASON -->". */
} block;

typedef struct page {
    const char *name; /* Its path in the source tree. */
    const char *text;
    block blocks[MOST_BLOCKS];
    size_t count;
} page;

void read_page(const char *name, page *out);

/* Runs a cmocka test for each page, with the page as its state. */
int test_each_page(const char *group, CMUnitTestFunction test);

#endif
