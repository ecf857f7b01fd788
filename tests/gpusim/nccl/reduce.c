/* The arithmetic of reductions. Every partial result is rounded to the element type, as it is on
 * its way round a ring. */
#include "nccl/world.h"
#include "support/formats.h"

static const sim_format *narrow_format(ncclDataType_t type) {
    static const sim_format *const formats[ncclNumTypes] = {[ncclFloat16] = &sim_f16,
                                                            [ncclBfloat16] = &sim_bf16,
                                                            [ncclFloat8e4m3] = &sim_e4m3,
                                                            [ncclFloat8e5m2] = &sim_e5m2};
    return formats[type];
}

static double decode(uint64_t bits, ncclDataType_t type) {
    if (narrow_format(type))
        return sim_format_decode(narrow_format(type), (uint32_t)bits);
    return type == ncclFloat32 ? sim_bits_float((uint32_t)bits) : sim_bits_double(bits);
}

static uint64_t encode(double value, ncclDataType_t type) {
    if (narrow_format(type))
        return sim_format_encode(narrow_format(type), value, SIM_NEAREST, type >= ncclFloat8e4m3);
    return type == ncclFloat32 ? sim_float_bits((float)value) : sim_double_bits(value);
}

static bool is_signed(ncclDataType_t type) {
    return type == ncclInt8 || type == ncclInt32 || type == ncclInt64;
}

static int64_t sign_extended(uint64_t bits, ncclDataType_t type) {
    size_t spare = 64 - 8 * sim_element_bytes(type);
    return (int64_t)(bits << spare) >> spare;
}

static uint64_t combine(uint64_t a, uint64_t b, ncclDataType_t type, ncclRedOp_t operation) {
    if (type >= ncclFloat16) {
        double x = decode(a, type);
        double y = decode(b, type);
        if (operation == ncclMax || operation == ncclMin)
            return encode(operation == ncclMax ? fmax(x, y) : fmin(x, y), type);
        return encode(operation == ncclProd ? x * y : x + y, type);
    }
    bool a_is_lower = is_signed(type) ? sign_extended(a, type) < sign_extended(b, type) : a < b;
    if (operation == ncclMax || operation == ncclMin)
        return a_is_lower == (operation == ncclMin) ? a : b;
    return (operation == ncclProd ? a * b : a + b) &
           UINT64_MAX >> (64 - 8 * sim_element_bytes(type));
}

static uint64_t divide(uint64_t sum, int count, ncclDataType_t type) {
    if (type >= ncclFloat16)
        return encode(decode(sum, type) / count, type);
    return is_signed(type) ? (uint64_t)(sign_extended(sum, type) / count) : sum / (uint64_t)count;
}

void sim_reduce(uint8_t *result, const uint8_t *const *terms, int term_count, size_t elements,
                ncclDataType_t type, ncclRedOp_t operation) {
    size_t width = sim_element_bytes(type);
    for (size_t at = 0; at < elements * width; at += width) {
        uint64_t total = 0;
        for (int i = 0; i < term_count; i++) {
            uint64_t term = 0;
            memcpy(&term, terms[i] + at, width);
            total = i == 0 ? term : combine(total, term, type, operation);
        }
        if (operation == ncclAvg && term_count > 1)
            total = divide(total, term_count, type);
        memcpy(result + at, &total, width);
    }
}
