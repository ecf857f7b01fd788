/* The keys' half of sparse attention's backward pass: dk += dz q and dv += p dout, from the records
 * of `sparse_backward`. A task owns certain channels of certain rows and visits the queries in
 * order, so no sum is shared, and none depends on the number of threads. */
#include "kernels_src/cpu/sparse_walk.h"
#include "kernels_src/cpu/tile.h"

enum { BATCH = 96 };

/* dz with q, or p with dout. */
typedef struct factors {
    const float *weights; /* [entries,pitch] */
    vec *packed;          /* A `b` for each group of columns. */
} factors;

/* A unit, as one task sees it. */
typedef struct scatter_job {
    const cpu_sparse_entries *entries;
    int64_t heads, pitch;
    span groups; /* Of columns. */
    factors keys, values;
    lookahead *ahead; /* To the next unit. */
} scatter_job;

/* The gradient of the keys or of the sinks. What is not wanted is null. */
typedef struct destination {
    float *dk, *dv;
    int64_t dk_pitch, dv_pitch;
    bool latent; /* Then dv joins dk. */
} destination;

/* A register tile's entries, and the rows of the next tile. */
typedef struct tile_rows {
    int64_t count;
    const int64_t *entries;
    float *rows[2 * CPU_MAX_TILE_ROWS];
} tile_rows;

static int64_t group_channels(void) {
    return MACHINE.tile_vectors * LANES;
}

static int64_t groups_of(int64_t width) {
    return ceil_div(width, group_channels());
}

/* Fills the last group with zeros, for latent values that end within it. */
static void pack_factor(const scatter_job *job, vec *to, const void *data, int64_t first_row,
                        int64_t width) {
    const int64_t vectors = MACHINE.tile_vectors;
    int64_t end = min(job->groups.end, groups_of(width)) * vectors;
    for (int64_t head = 0; head < job->heads; head++)
        for (int64_t v = job->groups.begin * vectors; v < end; v++)
            to[packed_start(v, job->heads) + head * vectors] =
                v < cpu_vectors(width)
                    ? load(CONFIG.dtype, data, (first_row + head) * width + v * LANES,
                           lanes_at(v * LANES, width))
                    : 0;
}

static void multiply(const scatter_job *job, const factors *f, const tile_rows *tile, int64_t group,
                     int64_t vectors, vec *sums) {
    const vec ones[CPU_MAX_TILE_VECTORS] = {1, 1, 1, 1};
    const float *weights[CPU_MAX_TILE_ROWS];
    UNROLL (r, MACHINE.tile_rows)
        weights[r] = f->weights + tile->entries[r] * job->pitch;
    tile_product product = {.depth = job->heads,
                            .a = weights,
                            .a_step = 1,
                            .b = f->packed + group * MACHINE.tile_vectors * job->heads,
                            .sums = sums,
                            .sum_stride = vectors,
                            .carry = ones};
    multiply_part(&product, MACHINE.tile_rows, vectors);
}

/* The rows are added one after the other, since a key may be among them twice. */
static void add_tile(const scatter_job *job, const factors *f, bool joins_values,
                     const tile_rows *tile, int64_t group, int64_t channels) {
    const int64_t vectors = cpu_vectors(channels), at = group * group_channels();
    vec sums[CPU_MAX_TILE_ROWS * CPU_MAX_TILE_VECTORS] = {0};
    UNROLL (i, MACHINE.tile_rows * vectors)
        prefetch(tile->rows[MACHINE.tile_rows + i / vectors] + at + i % vectors * LANES);
    fetch_ahead(job->ahead, 2 * MACHINE.tile_vectors);
    multiply(job, f, tile, group, vectors, sums);
    if (joins_values && group < groups_of(CONFIG.value_width))
        multiply(job, &job->values, tile, group, vectors, sums);
    UNROLL (r, MACHINE.tile_rows) {
        if (r >= tile->count)
            continue;
        UNROLL (v, vectors) {
            int64_t lanes = min(LANES, channels - v * LANES), index = at + v * LANES;
            store(CPU_F32, tile->rows[r], index, lanes,
                  load(CPU_F32, tile->rows[r], index, lanes) + sums[r * vectors + v]);
        }
    }
}

static void add_rows(const scatter_job *job, const factors *f, bool joins_values, tile_rows *tile,
                     float *base, int64_t pitch, int64_t width) {
    const int64_t whole = width / group_channels();
    UNROLL (r, 2 * MACHINE.tile_rows)
        tile->rows[r] = base + job->entries->rows[tile->entries[r]] * pitch;
    for (int64_t group = job->groups.begin; group < min(job->groups.end, whole); group++)
        add_tile(job, f, joins_values, tile, group, group_channels());
    if (width % group_channels() && job->groups.begin <= whole && whole < job->groups.end)
        add_tile(job, f, joins_values, tile, whole, width % group_channels());
}

/* Spreads any regular choice of rows evenly. */
static int64_t colour_of(int64_t row, int64_t colours) {
    return (int64_t)((uint64_t)((uint32_t)row * 0x9E3779B1U) * (uint64_t)colours >> 32);
}

static void add_entries(const scatter_job *job, const destination *to, span rest, int64_t colour,
                        int64_t colours) {
    while (rest.begin < rest.end) {
        int64_t owned[BATCH + 2 * CPU_MAX_TILE_ROWS], count = 0;
        owned[0] = rest.begin;
        for (; rest.begin < rest.end && count < BATCH; rest.begin++) {
            owned[count] = rest.begin;
            count += colour_of(job->entries->rows[rest.begin], colours) == colour;
        }
        UNROLL (i, 2 * MACHINE.tile_rows)
            owned[count + i] = owned[0];
        for (int64_t i = 0; i < count; i += MACHINE.tile_rows) {
            tile_rows tile = {.count = count - i, .entries = owned + i};
            if (to->dk)
                add_rows(job, &job->keys, to->latent, &tile, to->dk, to->dk_pitch,
                         CONFIG.key_width);
            if (to->dv && !to->latent)
                add_rows(job, &job->values, false, &tile, to->dv, to->dv_pitch, CONFIG.value_width);
        }
    }
}

static void scatter_unit(const cpu_sparse_backward_args *backward, int64_t number, int64_t colour,
                         span groups, vec *workspace) {
    const cpu_sparse_args *args = &backward->in;
    const vec *record = (const vec *)backward->records + number * backward->record.end;
    lookahead ahead = {0};
    scatter_job job = {.entries = (const cpu_sparse_entries *)record,
                       .heads = args->group,
                       .pitch = backward->record.heads,
                       .groups = groups,
                       .keys = {(const float *)(record + backward->record.slopes), workspace},
                       .values = {(const float *)(record + backward->record.weights),
                                  workspace + cpu_scatter_vectors(CONFIG.key_width, args->group)},
                       .ahead = &ahead};
    if (job.entries->count == 0)
        return;
    int64_t first_head = first_head_of(args, unit_at(args, backward->first_unit + number));
    pack_factor(&job, job.keys.packed, args->q, first_head, CONFIG.key_width);
    pack_factor(&job, job.values.packed, backward->dout, first_head, CONFIG.value_width);
    if (number + 1 < backward->units) {
        unit next = unit_at(args, backward->first_unit + number + 1);
        look_ahead_to(&ahead, record + backward->record.end,
                      backward->record.end * (int64_t)sizeof(vec));
        look_ahead_to_heads(&ahead, backward, first_head_of(args, next), args->group);
    }

    float *dsinks = backward->dsinks;
    int64_t sink_width = CONFIG.key_width + (args->latent_sinks ? 0 : CONFIG.value_width);
    const destination destinations[] = {
        {backward->dk, backward->dv, CONFIG.key_width, CONFIG.value_width, args->latent},
        {dsinks, dsinks ? dsinks + CONFIG.key_width : 0, sink_width, sink_width,
         args->latent_sinks}};
    const int64_t bounds[] = {0, job.entries->slots, job.entries->count};
#pragma clang loop unroll(disable)
    for (int64_t i = 0; i < 2; i++)
        add_entries(&job, &destinations[i], (span){bounds[i], bounds[i + 1]}, colour,
                    backward->colours);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)tasks;
    const cpu_sparse_backward_args *backward = arguments;
    span groups = share_of(groups_of(max(CONFIG.key_width, CONFIG.value_width)),
                           task / backward->colours, backward->channel_parts);
    for (int64_t number = 0; number < backward->units; number++)
        scatter_unit(backward, number, task % backward->colours, groups, workspace);
}
