/* ld and st. The address is op[0], and the values follow. */
#include "isa/memory.h"

enum { ADDRESS, VALUES };

/* A lane's bytes are moved whole, and then sorted into registers for all lanes at once. Making
 * the size a constant in each case lets both steps compile to plain vector code. */
#define WITH_CONSTANT_SIZE(bytes, function, ...) \
    switch (bytes) {                             \
    case 1:                                      \
        function(1, __VA_ARGS__);                \
        break;                                   \
    case 2:                                      \
        function(2, __VA_ARGS__);                \
        break;                                   \
    case 4:                                      \
        function(4, __VA_ARGS__);                \
        break;                                   \
    case 8:                                      \
        function(8, __VA_ARGS__);                \
        break;                                   \
    default:                                     \
        function(16, __VA_ARGS__);               \
    }

/* What each lane moves, as up to four words. */
typedef struct word_planes {
    _Alignas(64) u32 words[SIM_WIDEST_ACCESS / 4][SIM_LANES];
} word_planes;

static inline __attribute__((always_inline)) void gather(size_t bytes, const sim_access *access,
                                                         uint32_t mask, word_planes *planes) {
    size_t words = (bytes + 3) / 4;
    _Alignas(64) u32 packed[SIM_LANES * SIM_WIDEST_ACCESS / 4];
    if (mask == SIM_ALL_LANES && bytes >= 4) {
        SIM_EVERY_LANE (lane)
            memcpy(&packed[lane * words], access->host[lane], bytes);
    } else {
        memset(packed, 0, SIM_LANES * words * sizeof(u32));
        SIM_EACH_LANE (lane, mask)
            memcpy(&packed[lane * words], access->host[lane], bytes);
    }
    SIM_EVERY_LANE (lane) {
        for (size_t word = 0; word < SIM_COUNT(planes->words); word++)
            planes->words[word][lane] = word < words ? packed[lane * words + word] : 0;
    }
}

/* Writes the elements to their registers, extended to the registers' width. */
static void deliver(sim_warp *warp, const sim_insn *insn, const word_planes *planes,
                    uint32_t mask) {
    u32 bits = 8 * sim_type_bytes(insn->type);
    bool wide = insn->flags & SIM_WIDE_RESULT;
    for (u32 i = 0; i < insn->count; i++) {
        const u32 *words = &planes->words[0][0] + (size_t)(i * bits / 32) * SIM_LANES;
        if (bits == (wide ? 64 : 32)) {
            sim_commit(warp, insn, VALUES + (int)i, words, wide, mask);
            continue;
        }
        u32 above = 32 - bits - i * bits % 32;
        u32 keep = sim_type_is_signed(insn->type) ? UINT32_MAX : UINT32_MAX >> (32 - bits);
        u32 keep_sign = sim_type_is_signed(insn->type) ? UINT32_MAX : 0;
        _Alignas(64) u32 value[2 * SIM_LANES];
        SIM_EVERY_LANE (lane) {
            s32 at_top = (s32)(words[lane] << above);
            value[lane] = (u32)(at_top >> (32 - bits)) & keep;
            value[SIM_LANES + lane] = (u32)(at_top >> 31) & keep_sign;
        }
        sim_commit(warp, insn, VALUES + (int)i, value, wide, mask);
    }
}

static u32 bytes_of(const sim_insn *insn) {
    return insn->count * sim_type_bytes(insn->type);
}

static sim_global_use use_of(const sim_insn *insn, sim_global_use plain) {
    if (insn->flags & SIM_STRONG)
        return SIM_USE_ATOMIC;
    return insn->flags & SIM_READ_ONLY ? SIM_USE_READ_ONLY : plain;
}

static void load(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_request request = sim_request_of(warp, insn, ADDRESS, mask, bytes_of(insn), SIM_READS);
    sim_access access;
    word_planes planes;
    sim_resolve(warp, &request, &access);
    if (access.shared_lanes && !(insn->flags & SIM_STRONG))
        sim_races_read(warp, &access, SIM_LANE_READ);
    if (access.global_lanes)
        sim_footprint_add(warp, &access, use_of(insn, SIM_USE_READ), NULL);
    WITH_CONSTANT_SIZE(request.bytes, gather, &access, mask, &planes)
    deliver(warp, insn, &planes, mask);
}

static inline void copy_bytes(size_t bytes, void *to, const void *from) {
    memcpy(to, from, bytes);
}

/* A kernel parameter at an offset that the decoder has checked. */
static void load_parameter(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    u32 words[SIM_WIDEST_ACCESS / 4] = {0};
    word_planes planes;
    WITH_CONSTANT_SIZE(bytes_of(insn), copy_bytes, words,
                       warp->block->launch->params + insn->offset)
    for (size_t word = 0; word < SIM_COUNT(words); word++) {
        SIM_EVERY_LANE (lane)
            planes.words[word][lane] = words[word];
    }
    deliver(warp, insn, &planes, mask);
}

static void collect(const sim_warp *warp, const sim_insn *insn, word_planes *planes) {
    u32 bits = 8 * sim_type_bytes(insn->type);
    for (u32 i = 0; i < insn->count; i++) {
        const u32 *value = sim_operand(warp, insn, VALUES + (int)i);
        u32 *words = &planes->words[0][0] + (size_t)(i * bits / 32) * SIM_LANES;
        u32 shift = i * bits % 32;
        if (shift == 0) {
            memcpy(words, value, SIM_LANES * sizeof(u32));
            if (bits == 64)
                memcpy(words + SIM_LANES, value + SIM_LANES, SIM_LANES * sizeof(u32));
        } else {
            SIM_EVERY_LANE (lane)
                words[lane] = (words[lane] & ((1u << shift) - 1)) | value[lane] << shift;
        }
    }
}

static inline __attribute__((always_inline)) void scatter(size_t bytes, sim_warp *warp,
                                                          const sim_access *access, uint32_t mask,
                                                          const word_planes *planes) {
    sim_lane_data data;
    SIM_EVERY_LANE (lane) {
        for (size_t word = 0; word * 4 < bytes; word++)
            memcpy(&data.bytes[lane][word * 4], &planes->words[word][lane], sizeof(u32));
    }
    if (access->shared_lanes)
        sim_races_write(warp, access,
                        access->insn->flags & SIM_STRONG ? SIM_ATOMIC_WRITE : SIM_PLAIN_WRITE,
                        &data);
    if (access->global_lanes)
        sim_footprint_add(warp, access, use_of(access->insn, SIM_USE_WRITE), &data);
    SIM_EACH_LANE (lane, mask)
        memcpy(access->host[lane], data.bytes[lane], bytes);
}

static void store(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    sim_request request = sim_request_of(warp, insn, ADDRESS, mask, bytes_of(insn), SIM_WRITES);
    sim_access access;
    word_planes planes;
    sim_resolve(warp, &request, &access);
    collect(warp, insn, &planes);
    WITH_CONSTANT_SIZE(request.bytes, scatter, warp, &access, mask, &planes)
}

bool sim_take_ordering(sim_decoder *decoder) {
    sim_take_choice(decoder, "cta gpu sys");
    return sim_take_choice(decoder, "weak volatile relaxed acquire release acq_rel") > 0;
}

void sim_take_cache_hints(sim_decoder *decoder) {
    sim_take_choice(decoder, "ca cg cs lu cv wb wt");
    sim_take_choice(decoder, "L1::evict_normal L1::evict_unchanged L1::evict_first "
                             "L1::evict_last L1::no_allocate");
    sim_take_choice(decoder, "L2::64B L2::128B L2::256B");
    if (sim_take_modifier(decoder, "L2::cache_hint"))
        sim_read(decoder, SIM_MEMBERS - 1, SIM_B64);
}

static void take_shape(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    insn->count = (uint8_t)(1 << (1 + sim_take_choice(decoder, "v2 v4")));
    insn->space = sim_take_space(decoder);
    insn->flags |= sim_take_ordering(decoder) ? SIM_STRONG : 0;
    if (bytes_of(insn) > SIM_WIDEST_ACCESS)
        sim_refuse(decoder->parser, "an access has at most 16 bytes");
}

static void decode_load(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    take_shape(decoder);
    if (insn->space == SIM_GLOBAL && sim_take_modifier(decoder, "nc"))
        insn->flags |= SIM_READ_ONLY;
    sim_write_vector(decoder, VALUES, insn->count, insn->type);
    sim_address address = sim_take_address(decoder, insn->space);
    sim_take_cache_hints(decoder);
    insn->offset = address.offset;
    if (!address.is_variable || address.variable.space != SIM_PARAM) {
        sim_bind(decoder, ADDRESS, address.base, false);
        return;
    }
    insn->run = load_parameter;
    insn->offset += (int64_t)(address.variable.value - SIM_PARAM_WINDOW);
    if (address.offset < 0 || address.offset + bytes_of(insn) > address.variable.size)
        sim_refuse(decoder->parser, "the load is outside the parameter");
}

static void decode_store(sim_decoder *decoder) {
    take_shape(decoder);
    sim_read_address(decoder, ADDRESS);
    sim_read_vector(decoder, VALUES, decoder->insn->count, decoder->insn->type);
    sim_take_cache_hints(decoder);
}

static void prefetch(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    (void)warp, (void)insn, (void)mask; /* It cannot fault, and there are no caches. */
}

static void decode_prefetch(sim_decoder *decoder) {
    decoder->insn->space = sim_take_space(decoder);
    if (sim_take_modifier(decoder, "tensormap"))
        sim_require_target(decoder, 90);
    else
        sim_require_choice(decoder, "L1 L2 L2::evict_last L2::evict_normal");
    sim_read_address(decoder, ADDRESS);
}

#define STORABLE (SIM_ANY8 | SIM_ANY16 | SIM_ANY32 | SIM_ANY64)

const sim_form sim_memory_forms[] = {
    {"ld", STORABLE, "", load, .decode = decode_load},
    {"ldu", STORABLE, "", load, .decode = decode_load},
    {"st", STORABLE, "", store, .decode = decode_store},
    {"prefetch", SIM_UNTYPED, "", prefetch, .decode = decode_prefetch},
    {0},
};
