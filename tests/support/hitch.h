/* Making one rank misbehave in the middle of a run. */
#ifndef WEFT_TESTS_HITCH_H
#define WEFT_TESTS_HITCH_H

#include "tests/support/sketch.h"

/* A graph whose run has two gathers in the mode all-gather: of "k", and then of "v". */
#define ATTENTION_OF(tokens)                                                  \
    text_of("q: f32[1,S=%d,2,16]; k: f32[1,S=%d,2,16]; v: f32[1,S=%d,2,16]\n" \
            "o = attention(q=q, k=k, v=v, causal=true)",                      \
            tokens, tokens, tokens)

/* In the context's next run, `rank` calls `hitch` between its first collective and its second. */
void plant_hitch(weft_context *context, int rank, void (*hitch)(weft_context *context));

#endif
