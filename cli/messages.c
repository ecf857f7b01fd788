/* Progress, warnings and errors, which go to standard error. */
#include "command.h"

#include <stdarg.h>
#include <string.h>
#include <unistd.h>

enum { BAR_WIDTH = 24 };

static struct {
    char task[256];
    int64_t step;   /* What was last drawn, so that it is not drawn again. */
    bool line_open; /* The cursor is at the end of a bar. */
} progress;

static int own_rank = -1; /* For one process. */

void close_progress_line(void) {
    if (progress.line_open)
        fputc('\n', stderr);
    progress.line_open = false;
}

void say_as_rank(int rank) {
    own_rank = rank;
    /* A launcher passes on pieces as they come, so a line must go out in one. */
    setvbuf(stderr, NULL, _IOLBF, 0);
}

void say_error(const char *message, const char *advice) {
    close_progress_line();
    fputs("weft: ", stderr);
    if (own_rank >= 0)
        fprintf(stderr, "rank %d: ", own_rank);
    fprintf(stderr, "%s%s\n", message, advice);
}

void say(const char *format, ...) {
    if (own_rank > 0)
        return;
    va_list values;
    va_start(values, format);
    flockfile(stderr);
    close_progress_line();
    fputs("weft: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    funlockfile(stderr);
    va_end(values);
}

void show_log(void *user, weft_log_level level, const char *message) {
    if (level == WEFT_LOG_WARNING)
        say("warning: %s", message);
    else if (((const cli_job *)user)->args.verbose)
        say("%s", message);
}

static void draw_bar(const char *task, int64_t done, int64_t total, const char *amount) {
    double share = (double)done / (double)total;
    int64_t step = (int64_t)(1000 * share);
    if (step == progress.step)
        return;
    progress.step = step;
    char bar[BAR_WIDTH + 1] = "";
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i < (int)(BAR_WIDTH * share) ? '#' : '.';
    fprintf(stderr, "\r%-32.32s [%s] %3d%% of %s", task, bar, (int)(step / 10), amount);
    fflush(stderr);
    progress.line_open = true;
    if (done == total)
        close_progress_line();
}

/* A terminal gets a bar. A log gets one line per file. */
bool show_progress(void *user, const char *task, int64_t done, int64_t total) {
    (void)user;
    if (own_rank > 0)
        return true;
    bool is_new = strncmp(task, progress.task, sizeof progress.task - 1) != 0;
    if (is_new) {
        snprintf(progress.task, sizeof progress.task, "%s", task);
        progress.step = -1;
    }
    if (total > 0 && isatty(STDERR_FILENO))
        draw_bar(task, done, total, format_quantity(total, "B").text);
    else if (is_new && total > 0)
        say("downloading %s (%s)", task, format_quantity(total, "B").text);
    else if (is_new)
        say("%s", task);
    return true;
}

bool show_reading(void *user, const char *task, int64_t done, int64_t total) {
    enum { FEW_TOKENS = 256 };
    (void)user;
    if (own_rank > 0 || total <= FEW_TOKENS || !isatty(STDERR_FILENO))
        return true;
    if (!progress.line_open && done == total)
        return true;
    if (!progress.line_open)
        progress.step = -1;
    char amount[32];
    snprintf(amount, sizeof amount, "%lld tokens", (long long)total);
    draw_bar(task, done, total, amount);
    return true;
}

bool show_packing(void *user, const char *task, int64_t done, int64_t total) {
    enum { MEGABYTE = 1000000 };
    (void)user;
    bool is_shown = done >= MEGABYTE && isatty(STDERR_FILENO);
    if (is_shown && total > 0) {
        draw_bar(task, done, total, format_quantity(total, "B").text);
    } else if (is_shown && progress.step != -done / MEGABYTE) { /* Negative, unlike a bar's. */
        progress.step = -done / MEGABYTE;
        fprintf(stderr, "\r%-32.32s %-10s", task, format_quantity(done, "B").text);
        progress.line_open = true;
    }
    return !was_interrupted();
}

void show_status(const char *text) {
    if (own_rank > 0)
        return;
    progress.line_open = isatty(STDERR_FILENO);
    fprintf(stderr, progress.line_open ? "\r%s\033[K" : "%s\n", text);
    fflush(stderr);
}
