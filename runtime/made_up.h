/* Random inputs for checks, the same on every run and in every process. */
#ifndef WEFT_RUNTIME_MADE_UP_H
#define WEFT_RUNTIME_MADE_UP_H

#include "runtime/dims.h"

typedef struct weft_maker {
    const weft_graph *graph; /* Bound. */
    weft_given_inputs inputs;
    struct weft_demands *demands; /* Per value: what its readers ask of it. */
} weft_maker;

/* Release the maker after a failure too. */
weft_status weft_maker_create(const weft_graph *graph, const weft_compile_options *options,
                              weft_maker *out);
void weft_maker_release(weft_maker *maker);

/* Fills the zeroed tensor of a source. Floats lie in [-1, 1), most flags are set, and
 * integers are valid for every node that reads them, directly or after a change of layout. They
 * agree with the given inputs. */
weft_status weft_make_up(const weft_maker *maker, weft_value source, void *data);

/* What packed sequences must fit. */
typedef struct weft_packed_rows {
    int64_t rows, longest;
    bool has_padding;
} weft_packed_rows;

/* Fills a zeroed cu_seqlens: that of the lengths, or its padded form. */
void weft_make_up_packing(weft_packed_rows within, bool is_lengths, const weft_type *type,
                          void *data);

/* Uneven. They leave the last rows out, and of three groups or more, the second has none. */
void weft_make_up_group_sizes(int64_t rows, const weft_type *type, void *data);

#endif
