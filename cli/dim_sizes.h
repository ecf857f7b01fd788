/* The sizes that --tokens and --dim give to a graph's symbolic dims, or --tokens to a model. */
#ifndef WEFT_CLI_DIM_SIZES_H
#define WEFT_CLI_DIM_SIZES_H

#include "command.h"

typedef struct dim_sizes {
    weft_dim_size *items; /* With room for all of the graph's dims. Free it. */
    size_t count;
} dim_sizes;

/* --tokens sizes the sequence dims, and --dim has the last word. */
weft_status read_sizes(cli_job *job, const weft_graph *graph, dim_sizes *sizes);

/* Gives the sequence dims and the others that still lack a size one. */
void size_the_rest(const weft_graph *graph, int64_t tokens, int64_t other, dim_sizes *sizes);

/* --tokens, or else as many of `usual` as the open model has room for. */
int64_t model_tokens(const cli_job *job, int64_t usual);

#endif
