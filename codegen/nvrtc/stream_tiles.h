/* Chooses the tiles of the sm_90a kernels that are built on hopper_stream.cuh. */
#ifndef WEFT_CODEGEN_NVRTC_STREAM_TILES_H
#define WEFT_CODEGEN_NVRTC_STREAM_TILES_H

#include "codegen/nvrtc/instance.h"

typedef struct weft_stream_job {
    weft_dtype dtype;
    int64_t key_width, value_width;
    bool has_dout, keeps_keys;
    bool latent;                 /* The values lie within the keys. */
    int hook_row_bytes;          /* Not 0 if hooks work on every score. */
    bool rounds;                 /* To 8 bits, for a product in 16. */
    int most_rows, most_columns; /* Larger tiles would be half empty. 0 for no limit. */
} weft_stream_job;

typedef struct weft_stream_tiles {
    int rows, columns; /* 0 if the job is for the other kernels. */
} weft_stream_tiles;

weft_stream_tiles weft_nvrtc_choose_stream(const weft_stream_job *job, const weft_target *target);

/* Makes the instance one of `kernel`, with all of that file's Config but T, latent and mapped. */
void weft_instance_stream(weft_instance *instance, const char *kernel, const weft_stream_job *job,
                          weft_stream_tiles tiles);

/* A tensor [rows,width] whose tokens lie `token_rows` apart. A tile has `heads` rows of each. */
typedef struct weft_token_matrix {
    int slot;
    int64_t offset, rows, width, token_rows, heads;
} weft_token_matrix;

/* Gives the columns' scores (0) or values (1) a tensor map, if their tiles are boxes. */
void weft_instance_map_tokens(weft_instance *instance, int index, const weft_stream_job *job,
                              int tile_columns, weft_token_matrix matrix);

#endif
