/* The keys' half of sparse attention's backward pass: dk += dz q and dv += p dout, from the records
 * of `sparse_backward`. A task owns certain channels of certain rows and visits the queries in
 * order, so no sum is shared, and none depends on the number of threads. */
#include "kernels_src/cpu/sparse_walk.h"
#include "kernels_src/cpu/tile.h"

/* A latent key's two products are this many entries apart at most, so that it stays cached. */
enum { BATCH = 48 };

/* One of the two products. A null base is a gradient that is not wanted. */
typedef struct side {
    const float *weights; /* [entries,pitch] */
    int64_t pitch, heads;
    const vec *packed; /* q or dout, as a `b` for each group of columns. */
    span groups;
    float *slot_base, *sink_base;
    int64_t slot_pitch, sink_pitch;
} side;

static int64_t group_channels(void) {
    return MACHINE.tile_vectors * LANES;
}

static span groups_within(span groups, int64_t width) {
    return (span){groups.begin, min(groups.end, ceil_div(width, group_channels()))};
}

static void pack_side(vec *to, const side *s, const void *data, int64_t first_row, int64_t width) {
    const int64_t vectors = MACHINE.tile_vectors;
    int64_t end = min(s->groups.end * vectors, cpu_vectors(width));
    for (int64_t head = 0; head < s->heads; head++)
        for (int64_t v = s->groups.begin * vectors; v < end; v++)
            to[packed_start(v, s->heads) + head * vectors] =
                load(CONFIG.dtype, data, (first_row + head) * width + v * LANES,
                     lanes_at(v * LANES, width));
}

/* The rows are added one after the other, since a key may be among them twice. */
static void add_tile(const side *s, const float *const *weights, float *const *rows, int64_t count,
                     int64_t group, int64_t channels) {
    const int64_t vectors = cpu_vectors(channels), at = group * group_channels();
    vec sums[CPU_MAX_TILE_ROWS * CPU_MAX_TILE_VECTORS];
    tile_product product = {.depth = s->heads,
                            .a = weights,
                            .a_step = 1,
                            .b = s->packed + group * MACHINE.tile_vectors * s->heads,
                            .sums = sums,
                            .sum_stride = vectors};
    UNROLL (i, MACHINE.tile_rows * vectors)
        prefetch(rows[MACHINE.tile_rows + i / vectors] + at + i % vectors * LANES);
    multiply_part(&product, MACHINE.tile_rows, vectors);
    UNROLL (r, MACHINE.tile_rows) {
        if (r >= count)
            continue;
        UNROLL (v, vectors) {
            int64_t lanes = min(LANES, channels - v * LANES), index = at + v * LANES;
            store(CPU_F32, rows[r], index, lanes,
                  load(CPU_F32, rows[r], index, lanes) + sums[r * vectors + v]);
        }
    }
}

static void add_side(const side *s, const cpu_sparse_entries *entries, const int64_t *owned,
                     int64_t owned_count, int64_t width) {
    const float *weights[BATCH + 2 * CPU_MAX_TILE_ROWS];
    float *rows[BATCH + 2 * CPU_MAX_TILE_ROWS];
    int64_t count = 0;
    for (int64_t i = 0; i < owned_count; i++) {
        bool is_sink = owned[i] >= entries->slots;
        float *base = is_sink ? s->sink_base : s->slot_base;
        if (!base)
            continue;
        weights[count] = s->weights + owned[i] * s->pitch;
        rows[count++] = base + entries->rows[owned[i]] * (is_sink ? s->sink_pitch : s->slot_pitch);
    }
    for (int64_t i = count; count && i < count + 2 * MACHINE.tile_rows; i++) {
        weights[i] = weights[0];
        rows[i] = rows[0];
    }
    const int64_t whole = width / group_channels();
    for (int64_t i = 0; i < count; i += MACHINE.tile_rows) {
        for (int64_t group = s->groups.begin; group < min(s->groups.end, whole); group++)
            add_tile(s, weights + i, rows + i, count - i, group, group_channels());
        if (width % group_channels() && s->groups.begin <= whole && whole < s->groups.end)
            add_tile(s, weights + i, rows + i, count - i, whole, width % group_channels());
    }
}

/* Spreads any regular choice of rows evenly. */
static int64_t colour_of(int64_t row, int64_t colours) {
    return (int64_t)((uint64_t)((uint32_t)row * 0x9E3779B1U) * (uint64_t)colours >> 32);
}

static void scatter_unit(const cpu_sparse_backward_args *backward, int64_t number, int64_t colour,
                         span groups, vec *workspace) {
    const cpu_sparse_args *args = &backward->in;
    const vec *record = (const vec *)backward->records + number * backward->record.end;
    const cpu_sparse_entries *entries = (const cpu_sparse_entries *)record;
    if (entries->count == 0)
        return;
    vec *douts = workspace + cpu_scatter_vectors(CONFIG.key_width, args->group);
    int64_t sink_values = args->latent_sinks ? 0 : CONFIG.key_width;
    side keys = {.weights = (const float *)(record + backward->record.slopes),
                 .pitch = backward->record.heads,
                 .heads = args->group,
                 .packed = workspace,
                 .groups = groups_within(groups, CONFIG.key_width),
                 .slot_base = backward->dk,
                 .sink_base = backward->dsinks,
                 .slot_pitch = CONFIG.key_width,
                 .sink_pitch = CONFIG.key_width + (args->latent_sinks ? 0 : CONFIG.value_width)};
    side values = keys;
    values.weights = (const float *)(record + backward->record.weights);
    values.packed = douts;
    values.groups = groups_within(groups, CONFIG.value_width);
    values.slot_base = args->latent ? backward->dk : backward->dv;
    values.slot_pitch = args->latent ? CONFIG.key_width : CONFIG.value_width;
    values.sink_base = backward->dsinks ? backward->dsinks + sink_values : 0;

    int64_t first_head = first_head_of(args, unit_at(args, backward->first_unit + number));
    pack_side(workspace, &keys, args->q, first_head, CONFIG.key_width);
    pack_side(douts, &values, backward->dout, first_head, CONFIG.value_width);
    for (int64_t entry = 0; entry < entries->count;) {
        int64_t owned[BATCH], count = 0;
        for (; entry < entries->count && count < BATCH; entry++) {
            owned[count] = entry;
            count += colour_of(entries->rows[entry], backward->colours) == colour;
        }
        add_side(&keys, entries, owned, count, CONFIG.key_width);
        add_side(&values, entries, owned, count, CONFIG.value_width);
    }
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)tasks;
    const cpu_sparse_backward_args *backward = arguments;
    span groups = share_of(ceil_div(max(CONFIG.key_width, CONFIG.value_width), group_channels()),
                           task / backward->colours, backward->channel_parts);
    for (int64_t number = 0; number < backward->units; number++)
        scatter_unit(backward, number, task % backward->colours, groups, workspace);
}
