/* The table of options, which drives both parsing and --help. */
#ifndef WEFT_CLI_OPTIONS_H
#define WEFT_CLI_OPTIONS_H

#include <stddef.h>

typedef enum value_kind {
    FLAG,
    TEXT,
    CHOICE,   /* One of the words in `value`. */
    LIST,     /* Text that may be given again. */
    POSITIVE, /* An integer that fits an int, from 1. */
    NATURAL,  /* An integer from 0. */
    FACTOR,   /* A real number above 0. */
    SHARE,    /* The same, and at most 1. */
    AMOUNT,   /* A real number from 0. */
    BYTES,    /* Such as 80GB, or "unlimited". */
} value_kind;

typedef struct option {
    const char *name, *value;
    value_kind kind;
    size_t offset; /* In `arguments`. */
    unsigned commands;
    const char *help;
} option;

/* The option that `word` spells, or null. It may be one that only other commands take. */
const option *find_option(unsigned command, const char *word);

void print_options(unsigned command);

#endif
