#include "runtime/choice/rulings.h"

#include "runtime/kernels.h"
#include "runtime/world/world.h"

enum { PATIENCE_NS = 50000000 };

weft_status weft_rulings_create(const char *cache_folder, weft_rulings **out) {
    *out = calloc(1, sizeof **out);
    if (!*out)
        return weft_out_of_memory();
    (*out)->patience_ns = PATIENCE_NS;
    if (!cache_folder || asprintf(&(*out)->folder, "%s/choices", cache_folder) >= 0)
        return WEFT_OK;
    (*out)->folder = NULL;
    return weft_out_of_memory();
}

void weft_rulings_destroy(weft_rulings *rulings) {
    if (!rulings)
        return;
    free(rulings->folder);
    free(rulings->known.items);
    weft_table_release(&rulings->by_key);
    free(rulings);
}

static weft_status find_disk_key(weft_context *context, weft_digest key, weft_digest *out) {
    const weft_target *target = &context->target;
    weft_digest parts[] = {{0},
                           key,
                           weft_digest_of(target->card, strlen(target->card)),
                           {(uint64_t)target->processors, sizeof(weft_ruling)}};
    WEFT_RETURN_IF(weft_kernels_fingerprint(context->kernels, &parts[0]));
    *out = weft_digest_of(parts, sizeof parts);
    return WEFT_OK;
}

static weft_digest crash_key(const weft_known_ruling *known) {
    return weft_digest_of(&known->disk_key, sizeof known->disk_key);
}

static bool fetch(const weft_context *context, weft_digest key, weft_ruling *out) {
    const char *folder = context->rulings->folder;
    weft_bytes entry = {0};
    bool found = folder && weft_cache_fetch(folder, key, &entry) && entry.size == sizeof *out;
    if (found)
        memcpy(out, entry.data, sizeof *out);
    free(entry.data);
    return found;
}

weft_status weft_rulings_find(weft_context *context, const weft_contest *contest, size_t *out) {
    weft_rulings *rulings = context->rulings;
    int64_t place = weft_table_get(&rulings->by_key, &contest->key, sizeof contest->key);
    *out = place < 0 ? rulings->known.count : (size_t)place;
    if (place >= 0)
        return WEFT_OK;
    weft_known_ruling fresh = {
        contest->key, .ruling = {contest->entrants, .winner = weft_first_of(contest->entrants)}};
    WEFT_RETURN_IF(find_disk_key(context, contest->key, &fresh.disk_key));
    fresh.is_settled = fetch(context, fresh.disk_key, &fresh.ruling);
    if (!fresh.is_settled)
        (void)fetch(context, crash_key(&fresh), &fresh.ruling);
    WEFT_RETURN_IF(WEFT_RESERVE(&rulings->known, *out + 1));
    WEFT_RETURN_IF(
        weft_table_put(&rulings->by_key, &contest->key, sizeof contest->key, (int64_t)*out));
    rulings->known.items[rulings->known.count++] = fresh;
    return WEFT_OK;
}

void weft_rulings_publish(weft_context *context, weft_known_ruling *known) {
    const char *folder = context->rulings->folder;
    weft_bytes entry = {(char *)&known->ruling, sizeof known->ruling};
    if (!folder)
        return;
    weft_context_warn_of_cache(context, weft_cache_store_once(folder, known->disk_key, &entry));
    weft_ruling own = known->ruling;
    (void)fetch(context, known->disk_key, &known->ruling);
    for (weft_candidate c = WEFT_NEWEST; c < WEFT_PLAIN; c++)
        if (weft_is_among(c, own.rejected)) /* This card may be worse than the first one's. */
            weft_ruling_reject(&known->ruling, c, own.reasons[c]);
}

void weft_rulings_note_crash(weft_context *context, const weft_known_ruling *known,
                             const weft_ruling *so_far) {
    const char *folder = context->rulings->folder;
    weft_bytes entry = {(char *)so_far, sizeof *so_far};
    if (folder)
        weft_context_warn_of_cache(context, weft_cache_store(folder, crash_key(known), &entry));
}

/* What a process tells the others of one ruling. Zeros pad its list. */
typedef struct vote {
    weft_digest key;
    uint32_t rejected, winner;
} vote;

static bool count_votes(weft_known_ruling *known, const vote *votes, size_t each, int ranks) {
    weft_ruling *ruling = &known->ruling;
    int64_t own_winner = ruling->winner, first_winner = -1;
    uint32_t own_rejected = ruling->rejected;
    for (size_t i = 0; i < each * (size_t)ranks; i++) {
        if (memcmp(&votes[i].key, &known->key, sizeof known->key) != 0)
            continue;
        first_winner = first_winner < 0 ? votes[i].winner : first_winner;
        char reason[48];
        (void)snprintf(reason, sizeof reason, "they failed on rank %zu", i / each);
        for (weft_candidate c = WEFT_NEWEST; c < WEFT_PLAIN; c++)
            if (weft_is_among(c, votes[i].rejected & ~ruling->rejected))
                weft_ruling_reject(ruling, c, reason);
    }
    unsigned survivors = weft_ruling_survivors(ruling);
    ruling->winner = first_winner >= 0 && weft_is_among((weft_candidate)first_winner, survivors)
                         ? first_winner
                         : weft_first_of(survivors);
    return ruling->winner != own_winner || ruling->rejected != own_rejected;
}

weft_status weft_rulings_agree(weft_context *context, bool *changed) {
    weft_status status = WEFT_OK;
    weft_rulings *rulings = context->rulings;
    size_t own_count = rulings->known.count, each = 0, *counts = NULL;
    vote *own = NULL, *all = NULL;
    *changed = false;
    WEFT_ALLOC(counts, (size_t)context->ranks);
    WEFT_TRY(weft_world_meet(context->world, "counting the choices of kernels", &own_count,
                             sizeof own_count, counts));
    for (int rank = 0; rank < context->ranks; rank++)
        each = counts[rank] > each ? counts[rank] : each;
    WEFT_ALLOC(own, each);
    WEFT_ALLOC(all, each * (size_t)context->ranks);
    for (size_t i = 0; i < own_count; i++) {
        const weft_known_ruling *known = &rulings->known.items[i];
        own[i] = (vote){known->key, known->ruling.rejected, (uint32_t)known->ruling.winner};
    }
    WEFT_TRY(weft_world_meet(context->world, "comparing the choices of kernels", own,
                             each * sizeof *own, all));
    for (size_t i = 0; i < own_count; i++)
        *changed |= count_votes(&rulings->known.items[i], all, each, context->ranks);
done:
    free(counts);
    free(own);
    free(all);
    return status;
}
