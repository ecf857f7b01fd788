#include "page.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The files in web/. */
extern const char report_page_html[], report_page_css[], report_format_js[], report_tracks_js[],
    report_timeline_js[], report_tables_js[];

typedef struct label_row {
    row_head head;
    json_t *texts;
} label_row;

static weft_status cannot_write(const char *path) {
    return weft_status_new(WEFT_E_IO, "%s: cannot write: %s", path, strerror(errno));
}

/* Called right after writing, since reading the next event changes errno. */
static weft_status check_writes(const page_writer *page) {
    return ferror(page->file) ? cannot_write(page->path) : WEFT_OK;
}

/* Copies page.html as far as a placeholder, and skips that. */
static void copy_until(page_writer *page, const char *placeholder) {
    const char *found = strstr(page->rest, placeholder);
    fwrite(page->rest, 1, (size_t)(found - page->rest), page->file);
    page->rest = found + strlen(placeholder);
}

/* Without "<", no name can end the script element that holds it. */
static int write_escaped(const char *text, size_t size, void *file) {
    for (size_t i = 0; i < size; i++)
        if (text[i] == '<')
            fputs("\\u003c", file);
        else
            fputc(text[i], file);
    return 0;
}

static weft_status write_json(page_writer *page, const json_t *json) {
    int failed =
        json_dump_callback(json, write_escaped, page->file, JSON_COMPACT | JSON_REAL_PRECISION(9));
    return failed ? out_of_memory() : WEFT_OK;
}

weft_status begin_page(page_writer *page, const char *path) {
    struct stat info;
    bool exists = stat(path, &info) == 0, is_direct = exists && !S_ISREG(info.st_mode);
    page->path = exists && !is_direct ? realpath(path, NULL) : strdup(path);
    if (!page->path)
        return cannot_write(path);
    char *draft = NULL;
    if (!is_direct && asprintf(&draft, "%s.%d.tmp", page->path, (int)getpid()) < 0)
        return out_of_memory();
    page->file = draft ? fopen(draft, "wbx") : fopen(path, "wb");
    if (!page->file) {
        weft_status status = cannot_write(path);
        free(draft);
        return status;
    }
    page->draft = draft;
    if (exists && draft)
        fchmod(fileno(page->file), info.st_mode & 0777);
    page->rest = report_page_html;
    copy_until(page, "/* style */");
    fputs(report_page_css, page->file);
    copy_until(page, "/* events */");
    return check_writes(page);
}

static label_row *find_label(page_writer *page, const trace_event *e) {
    char *key = NULL;
    int length = asprintf(&key, "%s%c%s%c%s%c%s%c%s%c%d", e->category, 0, e->name, 0, e->node, 0,
                          e->outcome, 0, e->remark, 0, e->plan);
    if (length < 0)
        return NULL;
    label_row *label = find_row(&page->labels, key, (size_t)length, sizeof *label);
    free(key);
    if (label && !label->texts)
        label->texts =
            json_pack("[sssssi]", e->category, e->name, e->node, e->outcome, e->remark, e->plan);
    return label && label->texts ? label : NULL;
}

/* The fields are as tracks.js reads them. */
weft_status add_to_page(page_writer *page, const trace_event *e) {
    if (e->kind >= EVENT_COUNTER)
        return WEFT_OK;
    const label_row *label = find_label(page, e);
    if (!label)
        return out_of_memory();
    fprintf(page->file, "%s%d,%d,%zu,%.0f,%.0f,%.0f,%.0f", page->events++ ? ",\n" : "", e->rank,
            e->lane, label->head.index, e->begin_ns - page->latest_ns, e->duration_ns, e->bytes,
            e->kind == EVENT_COMM ? e->exposed_ns : e->flops);
    page->latest_ns = e->begin_ns + e->duration_ns;
    return check_writes(page);
}

weft_status end_page(page_writer *page, const json_t *report) {
    const char *const scripts[] = {report_format_js, report_tracks_js, report_timeline_js,
                                   report_tables_js};
    weft_status status = WEFT_OK;
    copy_until(page, "/* labels */");
    for (size_t i = 0; i < page->labels.count; i++) {
        fputs(i ? ",\n" : "", page->file);
        TRY(write_json(page, ((const label_row *)page->labels.items[i])->texts));
    }
    copy_until(page, "/* report */");
    TRY(write_json(page, report));
    copy_until(page, "/* scripts */");
    for (size_t i = 0; i < COUNT(scripts); i++)
        fputs(scripts[i], page->file);
    fputs(page->rest, page->file);
    bool is_whole = !ferror(page->file);
    is_whole &= fclose(page->file) == 0;
    page->file = NULL;
    if (!is_whole || (page->draft && rename(page->draft, page->path) != 0))
        return cannot_write(page->path);
    free(page->draft);
    page->draft = NULL;
done:
    return status;
}

void release_page(page_writer *page) {
    if (page->file)
        fclose(page->file);
    if (page->draft)
        unlink(page->draft);
    for (size_t i = 0; i < page->labels.count; i++)
        json_decref(((label_row *)page->labels.items[i])->texts);
    release_rows(&page->labels);
    free(page->draft);
    free(page->path);
}
