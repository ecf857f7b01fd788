/* The most that weft reads. Each limit is far above real models, and low enough that reading stays
 * within 4 GB. docs/limits.md lists them. */
#ifndef WEFT_BASE_LIMITS_H
#define WEFT_BASE_LIMITS_H

/* Bytes. */
enum {
    WEFT_MAX_JSON_BYTES = 128 << 20, /* Of a graph, description, config, index or tokenizer. */
    WEFT_MAX_TEXT_BYTES = 128 << 20, /* Of a prompt or a document, which is tokenised whole. */
    WEFT_MAX_EVENT_BYTES = 1 << 20,  /* Of one event in a trace. */
    WEFT_MAX_GRAPH_NAME_BYTES = 4096,
    WEFT_MAX_TENSOR_NAME_BYTES = 512,
};

/* One JSON text. A parsed value takes up to 320 bytes, however short it is in the file. */
enum { WEFT_MAX_JSON_DEPTH = 128, WEFT_MAX_JSON_VALUES = 1 << 22 };

/* A graph as it is given. Passes may add to it. */
enum {
    WEFT_MAX_NODES = 1 << 17, /* Also its inputs, its outputs, and any list in a model's files. */
    WEFT_MAX_NAMED_DIMS = 256,
};

/* A model. The last two keep a tensor's bytes within 63 bits, and positions within 31. */
enum {
    WEFT_MAX_LAYERS = 2048,
    WEFT_MAX_EXPERTS = 1 << 14,
    WEFT_MAX_TENSORS = 1 << 20, /* Each expert's count. */
    WEFT_MAX_SHARDS = 1 << 14,
    WEFT_MAX_FREQUENCIES = 4096, /* Of one rotary embedding. */
    WEFT_MAX_WIDTH = 1 << 24,
    WEFT_MAX_CONTEXT = 1 << 30,
};

/* A tokenizer. */
enum {
    WEFT_MAX_ADDED_TOKEN_BYTES = 1024,
    WEFT_MAX_TEMPLATE_IDS = 1024, /* Before a text, and after it. */
    WEFT_MAX_SECTION_STEPS = 64,
    WEFT_MAX_TEXT_GROWTH = 64, /* The factor by which one section's steps may lengthen a text. */
};

#endif
