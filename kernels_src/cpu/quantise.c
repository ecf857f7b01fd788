/* An operand of attention, as codes under one scale or as values rounded in blocks. */
#include "kernels_src/cpu/quantise.h"

static void store_codes(uint8_t *to, int64_t left, bits8 codes) {
    if (left >= LANES)
        __builtin_memcpy_inline(to, &codes, sizeof codes);
    else
        copy_bytes((char *)to, (const char *)&codes, left);
}

static void encode_row(const cpu_quantise_args *args, bool hidden, int64_t start) {
    const float inverse = 1 / *args->scale;
    for (int64_t at = 0; at < args->row_elements; at += LANES) {
        int64_t left = args->row_elements - at;
        vec x = load_shown(args, hidden, start + at, left);
        store_codes((uint8_t *)args->y + start + at, left,
                    fp8_codes(CONFIG.out_dtype, x * inverse));
    }
}

static vec block_scale(vec amax) {
    return power_above(larger(amax / fp8_format_of(CPU_F8E4M3).largest, __FLT_MIN__));
}

/* Rounding up must not leave the dtype's range. */
static void store_rounded(const cpu_quantise_args *args, int64_t index, int64_t left, vec x,
                          vec scale) {
    vec size = round_to_fp8(CPU_F8E4M3, absolute(x) * (1 / scale)) * scale;
    size = smaller(size, CONFIG.out_dtype == CPU_F16 ? 0x1.ep15f : 0x1.ep127f);
    store(CONFIG.out_dtype, args->y, index, min(left, LANES), with_sign_of(size, x));
}

static void round_along_channels(const cpu_quantise_args *args, bool hidden, int64_t start) {
    for (int64_t head = start; head < start + args->row_elements; head += args->width)
        for (int64_t at = 0; at < args->width; at += CPU_MX_BLOCK) {
            int64_t left = args->width - at, beyond = max(left - LANES, 0);
            vec low = load_shown(args, hidden, head + at, left);
            vec high = load_shown(args, hidden, head + at + LANES, beyond);
            vec scale = block_scale(max_lane(larger(larger(0, absolute(low)), absolute(high))));
            store_rounded(args, head + at, left, low, scale);
            store_rounded(args, head + at + LANES, beyond, high, scale);
        }
}

static bool continues_block(const cpu_quantise_args *args, int64_t token) {
    int64_t position = position_of(args, token);
    return token > 0 && token != args->share.count[0] && position > 0 &&
           position % CPU_MX_BLOCK != 0 && position_of(args, token - 1) == position - 1;
}

/* Rounds the block that starts at this token, if one does. */
static void round_along_tokens(const cpu_quantise_args *args, int64_t entry, int64_t first) {
    if (continues_block(args, first))
        return;
    int64_t count = 1;
    while (first + count < args->tokens && continues_block(args, first + count))
        count++;
    uint32_t hidden = 0;
    for (int64_t i = 0; i < count; i++)
        hidden |= (uint32_t)is_hidden(args, entry, first + i) << i;
    const int64_t start = row_start(args, entry, first),
                  step = args->strides.token * args->row_elements;
    for (int64_t at = 0; at < args->row_elements; at += LANES) {
        int64_t left = args->row_elements - at;
        vec block[CPU_MX_BLOCK], amax = 0;
        for (int64_t i = 0; i < count; i++) {
            block[i] = load_shown(args, hidden >> i & 1, start + i * step + at, left);
            amax = larger(amax, absolute(block[i]));
        }
        vec scale = block_scale(amax);
        for (int64_t i = 0; i < count; i++)
            store_rounded(args, start + i * step + at, left, block[i], scale);
    }
}

void weft_entry(const void *restrict arguments, int64_t task, int64_t tasks, void *workspace) {
    (void)workspace;
    const cpu_quantise_args *args = arguments;
    span mine = share_of(args->batch * args->tokens, task, tasks);
    for (int64_t row = mine.begin; row < mine.end; row++) {
        int64_t entry = row / args->tokens, token = row % args->tokens;
        if (CONFIG.along_tokens)
            round_along_tokens(args, entry, token);
        else if (size_of(CONFIG.out_dtype) > 1)
            round_along_channels(args, is_hidden(args, entry, token),
                                 row_start(args, entry, token));
        else
            encode_row(args, is_hidden(args, entry, token), row_start(args, entry, token));
    }
}
