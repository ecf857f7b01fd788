/* What watched calls have taken and not given back, so that a leak shows without a sanitizer. */
#ifndef WEFT_TESTS_FAULTS_LEDGER_H
#define WEFT_TESTS_FAULTS_LEDGER_H

#include <stdatomic.h>

/* Returns `block`, which may be null. */
void *ledger_add(void *block, const void *caller);
void ledger_remove(void *block);

/* Who allocated one of the blocks that are left, or null if none is. */
const void *ledger_debtor(void);

extern atomic_long mapped_pages, unjoined_threads;

int count_descriptors(void);

#endif
