/* Rows that are found by name, and kept in the order in which they were first asked for. */
#ifndef WEFT_CLI_REPORT_ROWS_H
#define WEFT_CLI_REPORT_ROWS_H

#include "command.h"

/* The first member of every row. */
typedef struct row_head {
    const char *name;
    size_t index;
} row_head;

typedef struct rows {
    json_t *index;
    void **items;
    size_t count, capacity;
} rows;

/* The row with the first `length` bytes of `name`. A new one is `size` zeroed bytes. Null if memory
 * runs out. Rows never move. */
void *find_row(rows *table, const char *name, size_t length, size_t size);
void *find_numbered_row(rows *table, int number, size_t size);
void release_rows(rows *table);

/* Points `row` at the result of one of those, or fails as TRY does. */
#define FIND(row, call) TRY(((row) = (call)) ? WEFT_OK : out_of_memory())

/* Makes room for one more element after `count`. Null, with `items` intact, if memory runs out. */
void *make_room(void *items, size_t count, size_t *capacity, size_t size);

#endif
