/* What the launches of all matrix products share: the kernel, its tiles, and its operands. */
#ifndef WEFT_CODEGEN_NVRTC_PRODUCT_H
#define WEFT_CODEGEN_NVRTC_PRODUCT_H

#include "codegen/nvrtc/instance.h"
#include "graph/ops/linear.h"

enum { WEFT_NVRTC_TILE_DEPTH = 64 };

/* As `Grouping` in groups.cuh. */
typedef enum weft_grouping { WEFT_UNGROUPED, WEFT_BY_COUNTS, WEFT_BY_HEAD } weft_grouping;

typedef struct weft_nvrtc_product {
    /* Of one head, or of all experts together. A weight gradient has one group's rows. */
    weft_matmul matmul;
    weft_grouping grouping;
    int64_t groups;         /* 1 if ungrouped. */
    int64_t foreign_groups; /* Groups of other ranks, whose rows only have to be cleared. */
    int64_t spare_rows;     /* Of matmul.rows, how many are likely to be in no group. */
    int64_t w_group_rows, w_first_row; /* As in weft_grouped. */
    bool x_gathered, w_gathered;       /* See linear.cuh. */
} weft_nvrtc_product;

/* Chooses the kernel, and fills in its Config and all arguments but y, the bias, the groups and
 * part_depth. x and w are ports 0 and 1. Returns the features in a tile. */
int weft_nvrtc_begin_product(weft_instance *instance, weft_cuda_linear_args *args,
                             weft_lowering *lowering, const weft_nvrtc_product *product);

#endif
