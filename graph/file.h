/* The words that the graph file's reader, its writer and the dumps share. */
#ifndef WEFT_GRAPH_FILE_H
#define WEFT_GRAPH_FILE_H

#include "graph/graph.h"

#define WEFT_GRAPH_FORMAT "weft-graph/1"

static inline const char *weft_origin_name(weft_origin origin) {
    return origin == WEFT_FROM_STATE       ? "state"
           : origin == WEFT_FROM_PARAMETER ? "parameter"
                                           : "input";
}

#endif
