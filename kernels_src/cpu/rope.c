/* Rotary positions. A token's sines and cosines are found once, for all of its heads. */
#include "kernels_src/cpu/functions.h"
#include "kernels_src/cpu/pairs.h"

extern const cpu_rope_config CONFIG;

static double position_of(const cpu_rope_args *args, int64_t token) {
    int64_t index = 0;
    for (int64_t axis = args->rank - 1; axis >= 0; axis--) {
        index += token % args->dims[axis] * args->strides[axis];
        token /= args->dims[axis];
    }
    return (double)load_index(CONFIG.position_dtype, args->positions, index);
}

static dvec frequencies_at(const cpu_rope_args *args, int64_t pair, int64_t count) {
    if (CONFIG.has_inv_freq)
        return __builtin_convertvector(load(CPU_F32, args->inv_freq, pair, count), dvec);
    dvec frequencies;
    __builtin_memcpy_inline(&frequencies, args->frequencies + pair, sizeof frequencies);
    return frequencies;
}

/* Turns `count` pairs of the head whose turning channels begin at `start`. */
static void turn(const cpu_rope_args *args, int64_t start, int64_t pair, int64_t count, vec sine,
                 vec cosine) {
    pair_place at = place_pairs(CONFIG.interleaved, start, CONFIG.pairs, pair, count);
    vec a, b;
    load_pairs(CONFIG.dtype, args->x, at, &a, &b);
    store_pairs(CONFIG.dtype, args->y, at, a * cosine - b * sine, b * cosine + a * sine);
}

static void copy_channels(const cpu_rope_args *args, int64_t index, int64_t count) {
    int64_t size = size_of(CONFIG.dtype);
    copy_bytes((char *)args->y + index * size, (const char *)args->x + index * size, count * size);
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_rope_args *args = arguments;
    const int64_t width = CONFIG.width, turned_end = CONFIG.start + 2 * CONFIG.pairs;
    span mine = share_of(args->tokens, task, tasks);
    for (int64_t token = mine.begin; token < mine.end; token++) {
        double position = CONFIG.inverse ? -position_of(args, token) : position_of(args, token);
        span heads = {token * args->heads, (token + 1) * args->heads};
        for (int64_t pair = 0; pair < CONFIG.pairs; pair += LANES) {
            int64_t count = lanes_at(pair, CONFIG.pairs);
            vec sine, cosine;
            sine_and_cosine(position * frequencies_at(args, pair, count), &sine, &cosine);
            for (int64_t head = heads.begin; head < heads.end; head++)
                turn(args, head * width + CONFIG.start, pair, count, sine * args->scale,
                     cosine * args->scale);
        }
        for (int64_t head = heads.begin; head < heads.end && 2 * CONFIG.pairs < width; head++) {
            copy_channels(args, head * width, CONFIG.start);
            copy_channels(args, head * width + turned_end, width - turned_end);
        }
    }
}
