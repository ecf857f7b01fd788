/* A hub on loopback that holds one model, "org/model". As on the real one, small files come after a
 * relative redirect, and weights from another origin. It runs in a child process. */
#ifndef WEFT_TESTS_TEXT_MOCK_HUB_H
#define WEFT_TESTS_TEXT_MOCK_HUB_H

#include "tests/support/testing.h"

#define MOCK_COMMIT "0123456789abcdef0123456789abcdef01234567"

typedef struct mock_file {
    const char *name, *contents, *blob;
} mock_file;

typedef struct mock_hub {
    mock_file files[4];
    const char *commit;  /* Default: MOCK_COMMIT. */
    const char *refusal; /* The status and headers of the first `refusals` replies. */
    int refusals;
    size_t cut_after;  /* Weights stop after so many bytes of each reply. */
    bool resets;       /* They stop with a reset, and not an orderly end. */
    int range_shift;   /* A range starts this far from where it was asked to. */
    bool links_expire; /* A link to the storage works once. */
    enum { OTHER_PORT, OTHER_HOST, HUB_AS_USER } link; /* How links to the storage differ. */
    bool is_mirror;                                    /* A 404 says nothing more. */
    bool ignores_range; /* Weights always start from their first byte. */
} mock_hub;

/* Replaces the running hub, if any, and points HF_ENDPOINT at the new one. */
void start_hub(const mock_hub *hub);
void stop_hub(void);

/* The requests since the start, one per line: "ORIGIN METHOD PATH from=BYTE token=TOKEN", where the
 * origin is "hub" or "storage". */
const char *hub_requests(void);

#endif
