/* Tensor types, and where a tensor's elements lie among the ranks. */
#ifndef WEFT_GRAPH_TYPE_H
#define WEFT_GRAPH_TYPE_H

#include "base/array.h"
#include "base/dtype.h"

/* Of every tensor that weft allocates, in bytes. */
enum { WEFT_TENSOR_ALIGNMENT = 256 };

typedef enum weft_spread {
    WEFT_REPLICATED,
    WEFT_SPLIT,           /* Each rank holds a share of one axis. */
    WEFT_PARTIAL_SUM,     /* The value is the sum of the ranks' tensors. */
    WEFT_PARTIAL_MAX,     /* The value is their maximum. */
    WEFT_PARTIAL_SOFTMAX, /* Attention over this rank's keys; the parts merge by log-sum-exp. */
    WEFT_REGIONAL,        /* Each rank holds a copy of its region. Regions may overlap. */
} weft_spread;

/* An axis is cut into 2N chunks whose sizes differ by at most one. Nothing is padded, so shares
 * may be unequal or empty. */
typedef enum weft_chunk_order {
    WEFT_ZIGZAG,     /* Rank r holds chunks r and 2N-1-r, which evens out causal work. */
    WEFT_CONTIGUOUS, /* Rank r holds chunks 2r and 2r+1. */
    WEFT_HEAD_TAIL, /* Chunks 2r and 2N-1-2r: as even as zigzag, and half a swap from contiguous. */
    /* Contiguous, but long chunks start at multiples of 8, which tensor cores need. For classes. */
    WEFT_ALIGNED,
    WEFT_CHUNK_ORDERS,
} weft_chunk_order;

/* An order, and a number of segments. With D of them the axis is first cut into D equal parts, and
 * each is dealt out in that order to N/D neighbouring ranks. An order alone has one segment. */
typedef int weft_layout;

static inline weft_layout weft_layout_of(weft_chunk_order order, int segments) {
    return (int)order + WEFT_CHUNK_ORDERS * (segments - 1);
}

static inline weft_chunk_order weft_order_of(weft_layout layout) {
    return (weft_chunk_order)(layout % WEFT_CHUNK_ORDERS);
}

static inline int weft_segments_of(weft_layout layout) {
    return layout / WEFT_CHUNK_ORDERS + 1;
}

/* Where attention's operands lie while it runs. The ranks form groups of `lanes`. The groups share
 * out the tokens as if each were one rank, and the lanes of a group share out the heads. */
typedef struct weft_region {
    int lanes;                 /* 0 for no region: each rank then has the whole tensor. */
    int token_axis, head_axis; /* -1 if every rank has all tokens, or all heads. */
    weft_layout layout;
    int shift; /* Group g holds the tokens of group g - shift, around its segment's ring. */
    /* The head axis has one of these sizes. A lane gets whole KV heads, or query heads of one. */
    int64_t heads, kv_heads;
    /* If `queries` is not 0, the layout cuts an axis that long, and a group holds the tokens from
     * `before` ahead of its share to `after` past it: the keys within its queries' window. */
    int64_t queries, before, after;
    bool one_shard; /* Of those keys, only the ones that group g - shift has without a window. */
    bool whole_segment; /* Instead, a group holds all the tokens of its segment. */
} weft_region;

typedef struct weft_placement {
    weft_spread spread;
    int axis; /* These two are zero unless the value is split. */
    weft_layout layout;
    weft_region region; /* Of a regional value, or of the parts of a partial one. */
} weft_placement;

/* In a graph the dims are always global. In a weft_call they are one rank's. */
typedef struct weft_type {
    weft_dtype dtype; /* WEFT_DTYPE_NONE for an absent port. */
    int rank;
    int64_t dims[WEFT_MAX_RANK];
    weft_placement placement;
} weft_type;

/* One rank's share of an axis of length `total`: two runs of global positions, stored one after
 * the other. The first lies before the second. Either may be empty. */
typedef struct weft_share {
    int64_t total;
    int64_t start[2], count[2];
} weft_share;

/* A two-dimensional copy, in bytes. */
typedef struct weft_block {
    int64_t to_offset, from_offset;
    int64_t to_pitch, from_pitch;
    int64_t rows, row_bytes;
} weft_block;

/* The product of dims [begin, end). */
int64_t weft_dims_product(const weft_type *type, int begin, int end);

static inline int64_t weft_elements(const weft_type *type) {
    return weft_dims_product(type, 0, type->rank);
}

static inline int64_t weft_type_bytes(const weft_type *type) {
    return weft_elements(type) * (int64_t)weft_dtype_size(type->dtype);
}

/* The last dim, and the product of the others. A scalar has one row of width 1. */
static inline int64_t weft_width(const weft_type *type) {
    return type->rank ? type->dims[type->rank - 1] : 1;
}

static inline int64_t weft_rows(const weft_type *type) {
    return weft_dims_product(type, 0, type->rank - 1);
}

/* The bytes from one index of `axis` to the next. */
static inline int64_t weft_step_bytes(const weft_type *type, int axis) {
    return weft_dims_product(type, axis + 1, type->rank) * (int64_t)weft_dtype_size(type->dtype);
}

static inline bool weft_is_partial(weft_placement placement) {
    return placement.spread >= WEFT_PARTIAL_SUM && placement.spread <= WEFT_PARTIAL_SOFTMAX;
}

bool weft_same_shape(const weft_type *a, const weft_type *b);
bool weft_same_placement(weft_placement a, weft_placement b);

/* Refuses negative dims, and sizes that would overflow the arithmetic on offsets. */
weft_status weft_type_check_size(const weft_type *type);

/* "f32[2,7,64]", by value so that it can go straight into a message. */
typedef struct weft_type_name {
    char text[16 + 21 * WEFT_MAX_RANK];
} weft_type_name;
weft_type_name weft_name_type(const weft_type *type);

/* The type of a DLPack tensor; an error if weft has no such dtype or rank. */
weft_status weft_type_of_tensor(const DLTensor *tensor, weft_type *out);

/* A row-major tensor in host memory. It points at the type's dims. */
DLTensor weft_host_tensor(const weft_type *type, void *data);

bool weft_tensor_is_contiguous(const DLTensor *tensor);

static inline bool weft_tensor_on_host(const DLTensor *tensor) {
    return tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDAHost;
}

/* The rank that is `steps` groups further around the ring of a region. */
int weft_ring_neighbour(const weft_region *region, int rank, int steps, int ranks);

/* What `rank` holds of `axis` of a global type: all of it unless the placement cuts that axis. */
weft_share weft_share_of(const weft_type *type, int axis, int rank, int ranks);

/* The global position of the index-th element of a share. */
static inline int64_t weft_share_position(const weft_share *share, int64_t index) {
    return index < share->count[0] ? share->start[0] + index
                                   : share->start[1] + index - share->count[0];
}

/* How many of a share's elements lie before a global position, which may be out of range. So the
 * positions [a, b) are the elements [weft_share_index(a), weft_share_index(b)). */
static inline int64_t weft_share_index(const weft_share *share, int64_t position) {
    return weft_min(weft_max(position - share->start[0], 0), share->count[0]) +
           weft_min(weft_max(position - share->start[1], 0), share->count[1]);
}

static inline int64_t weft_share_size(const weft_share *share) {
    return share->count[0] + share->count[1];
}

weft_type weft_local_type(const weft_type *type, int rank, int ranks);

/* The bytes of the largest share, which is what every rank reserves. */
int64_t weft_capacity_bytes(const weft_type *type, int ranks);

/* The two copies that take `rank`'s share out of a whole tensor. Either may be empty. The type has
 * no region. */
void weft_share_blocks(const weft_type *type, int rank, int ranks, weft_block blocks[2]);

static inline weft_block weft_flat_block(int64_t bytes) {
    return (weft_block){.to_pitch = bytes, .from_pitch = bytes, .rows = 1, .row_bytes = bytes};
}

/* The same copy in the other direction. */
weft_block weft_block_reversed(weft_block block);

void weft_block_copy(void *to, const void *from, const weft_block *block);

#endif
