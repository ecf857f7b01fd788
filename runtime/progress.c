#include "runtime/progress.h"

static void report(weft_progress *progress) {
    const weft_context_options *options = &progress->context->options;
    int64_t done = progress->done;
    if (!options->progress || progress->refused || done == progress->reported)
        return;
    progress->reported = done;
    progress->refused = !options->progress(options->user, progress->task, done, progress->total);
}

weft_status weft_progress_add(weft_progress *progress, int64_t units) {
    progress->done += units;
    if (pthread_equal(pthread_self(), progress->caller))
        report(progress);
    WEFT_EXPECT(!progress->refused, WEFT_E_CANCELLED, "cancelled");
    return weft_check_cancelled(progress->context);
}

weft_status weft_progress_begin(weft_progress *progress, const weft_context *context,
                                const char *task, int64_t total) {
    *progress = (weft_progress){context, task, total, .reported = -1, .caller = pthread_self()};
    return weft_progress_add(progress, 0);
}

weft_status weft_progress_end(weft_progress *progress) {
    return weft_progress_add(progress, 0);
}
