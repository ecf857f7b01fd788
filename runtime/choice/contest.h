/* The candidates of one call that differ from each other, and the key of their verdict. */
#ifndef WEFT_RUNTIME_CHOICE_CONTEST_H
#define WEFT_RUNTIME_CHOICE_CONTEST_H

#include "codegen/cache.h"
#include "codegen/compiler.h"

enum { WEFT_CANDIDATES = WEFT_PLAIN + 1 };

typedef WEFT_ARRAY(weft_digest) weft_recipe_set;

/* It must not move, since the lowerings point at its call and targets. */
typedef struct weft_contest {
    const weft_compiler *compiler;
    weft_call call;
    weft_target targets[WEFT_CANDIDATES];
    weft_lowering lowerings[WEFT_CANDIDATES];
    /* The recipes that the plain rules do not use. Only these are on trial. */
    weft_recipe_set own[WEFT_PLAIN];
    unsigned entrants; /* A bit for each candidate with own recipes unlike any before it. */
    weft_digest key;   /* Of those recipes and of the call's size class. */
    weft_arena arena;
} weft_contest;

/* Fails if WEFT_NEWEST cannot be lowered. Release the contest after a failure too. */
weft_status weft_contest_open(const weft_compiler *compiler, const weft_target *target,
                              const weft_call *call, weft_contest *out);
void weft_contest_release(weft_contest *contest);

/* Whether another call's lowering launches all of a candidate's own recipes. */
bool weft_contest_is_covered(const weft_contest *contest, weft_candidate candidate,
                             const weft_lowering *lowering);

static inline bool weft_is_among(weft_candidate candidate, unsigned set) {
    return set >> candidate & 1;
}

/* The first candidate of a set, or WEFT_PLAIN for none. */
static inline weft_candidate weft_first_of(unsigned set) {
    return (weft_candidate)__builtin_ctz(set | 1U << WEFT_PLAIN);
}

#endif
