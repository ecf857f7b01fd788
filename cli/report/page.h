/* Writes the page of --html. Events go straight to the file, so they take no memory. */
#ifndef WEFT_CLI_REPORT_PAGE_H
#define WEFT_CLI_REPORT_PAGE_H

#include "event.h"
#include "rows.h"

typedef struct page_writer {
    FILE *file;
    char *path;
    char *draft;      /* Becomes `path` once it is whole. Null for a pipe or a device. */
    const char *rest; /* Of page.html. */
    rows labels;      /* The texts that events have in common. */
    double latest_ns;
    size_t events;
} page_writer;

weft_status begin_page(page_writer *page, const char *path);
weft_status add_to_page(page_writer *page, const trace_event *event);
weft_status end_page(page_writer *page, const json_t *report);

/* Removes the draft of a page that was not ended. */
void release_page(page_writer *page);

#endif
