/* What property tests share: a stream of choices, sequences in any layout, and the comparison of a
 * sharded run with the plain run on the reference.
 *
 * WEFT_TEST_DRAWS=N runs N draws, from number WEFT_TEST_FIRST_DRAW. A draw depends only on its
 * number and the device, so a failure can be run again alone. */
#ifndef WEFT_TESTS_DEVICES_DRAW_H
#define WEFT_TESTS_DEVICES_DRAW_H

#include "graph/ops/tokens.h"
#include "tests/support/sketch.h"

/* Compiling takes far longer than running, so this many draws in a row share their features. */
enum { DRAWS_PER_KERNEL = 25, MOST_SEQUENCES = 4 };

/* The queries or the keys. Unless packed, only `rows` counts. */
typedef struct side {
    int rows, longest;
    int lengths[MOST_SEQUENCES + 1], starts[MOST_SEQUENCES + 1];
    bool padded;
    const char *dim;
} side;

typedef struct draw {
    const char *name;
    uint64_t number, random;
    weft_token_layout layout;
    int batch;
    side queries, keys;
    bool cross;                /* The keys have a length of their own. */
    const char *disabled_pass; /* Or null. */
    bool expert_parallel;
    weft_text graph, args; /* A sketch, and the arguments of its next node. */
} draw;

/* A draw starts on the stream that its kernels share. This moves it to one of its own. */
void finish_features(draw *d);

int below(draw *d, int limit);
bool one_in(draw *d, int odds);
#define PICK(d, choices) (choices)[below(d, (int)WEFT_COUNT(choices))]

side draw_side(draw *d, const char *name, bool packed);

/* The leading dims of a side's tensors. A seed names no dim. */
const char *token_dims(const draw *d, const side *s);
const char *seed_dims(const draw *d, const side *s);

/* Defines an input that is named after its port, and passes it. */
void add_input(draw *d, const char *port, const char *definition);
void add_packing(draw *d, const char *port, const side *s);

/* Parses the graph, and releases its text. */
void parse_draw(draw *d, sketch *out);

/* Fills the pad rows of these inputs, where they exist, with NaN. The names end with null. */
void poison_padding(const draw *d, const sketch *s, const side *of, const char *const *names);

/* Runs the sketch in a drawn mode on 1 to 8 ranks, compares, and releases it. */
void check_draw(draw *d, sketch *s);

/* Each test has a draw as its state. The counts are those of the sample that runs by default. */
int run_draws(CMUnitTestFunction test, size_t with_kernels, size_t on_reference);

#endif
