#include "models/data/draft.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

weft_status weft_draft_begin(const char *path, weft_draft *out) {
    *out = (weft_draft){.path = path};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT)
        return weft_file_error(path, "write");
    WEFT_EXPECT(!exists || S_ISREG(old.st_mode), WEFT_E_IO, "%s: cannot write: not a regular file",
                path);
    bool is_unnamed = false;
    if (!(out->stream = weft_open_temporary(path, &out->temporary, &is_unnamed)))
        return weft_file_error(path, "write");
    out->is_named = !is_unnamed;
    if (exists)
        fchmod(fileno(out->stream), (old.st_mode & 0777) | S_IWUSR);
    return WEFT_OK;
}

weft_status weft_draft_write(weft_draft *draft, const void *data, size_t size) {
    bool is_written = fwrite_unlocked(data, 1, size, draft->stream) == size;
    return is_written ? WEFT_OK : weft_file_error(draft->path, "write");
}

weft_status weft_draft_cut(weft_draft *draft, int64_t size) {
    bool is_cut = fflush(draft->stream) == 0 && ftruncate(fileno(draft->stream), size) == 0;
    return is_cut ? WEFT_OK : weft_file_error(draft->path, "write");
}

weft_status weft_draft_ready(weft_draft *draft) {
    if (fflush(draft->stream) != 0 ||
        (!draft->is_named && !weft_name_temporary(draft->stream, draft->temporary)))
        return weft_file_error(draft->path, "write");
    draft->is_named = true;
    return WEFT_OK;
}

weft_status weft_draft_publish(weft_draft *draft) {
    if (rename(draft->temporary, draft->path) != 0)
        return weft_file_error(draft->path, "write");
    draft->is_named = false;
    return WEFT_OK;
}

static weft_status set_older_aside(weft_draft *draft) {
    char *aside = NULL;
    if (asprintf(&aside, "%s.older-%d.tmp", draft->path, (int)gettid()) < 0)
        return weft_out_of_memory();
    if (rename(draft->path, aside) == 0) {
        draft->older = aside;
        return WEFT_OK;
    }
    weft_status status = errno == ENOENT ? WEFT_OK : weft_file_error(draft->path, "replace");
    free(aside);
    return status;
}

/* Gives whether the path is as it was. */
static bool undo(const weft_draft *draft) {
    if (draft->older)
        return rename(draft->older, draft->path) == 0;
    bool is_published = draft->stream && !draft->is_named;
    return !is_published || unlink(draft->path) == 0;
}

weft_status weft_drafts_publish(weft_draft *const *drafts, size_t count) {
    weft_status status = WEFT_OK;
    for (size_t i = 0; i < count; i++)
        WEFT_RETURN_IF(drafts[i]->stream ? weft_draft_ready(drafts[i]) : WEFT_OK);
    for (size_t i = count; i > 0 && !status; i--)
        status = set_older_aside(drafts[i - 1]);
    for (size_t i = 0; i < count && !status; i++)
        status = drafts[i]->stream ? weft_draft_publish(drafts[i]) : WEFT_OK;
    for (size_t i = 0; i < count; i++) {
        if (status && !undo(drafts[i]))
            return weft_status_wrap(status, "the older files may now end in .tmp");
        if (!status && drafts[i]->older)
            unlink(drafts[i]->older);
    }
    return status;
}

void weft_draft_release(weft_draft *draft) {
    if (draft->stream)
        fclose(draft->stream);
    if (draft->is_named)
        unlink(draft->temporary);
    free(draft->temporary);
    free(draft->older);
    *draft = (weft_draft){0};
}
