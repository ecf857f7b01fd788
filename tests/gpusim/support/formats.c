#include "support/formats.h"

const sim_format sim_f16 = {5, 10, 0x7BFF, true};
const sim_format sim_bf16 = {8, 7, 0x7F7F, true};
const sim_format sim_tf32 = {8, 10, 0x3FBFF, true};
const sim_format sim_e4m3 = {4, 3, 0x7E, false};
const sim_format sim_e5m2 = {5, 2, 0x7B, true};

static int lowest_exponent(const sim_format *format) {
    return 2 - (1 << (format->exponent_bits - 1));
}

static uint32_t sign_bit(const sim_format *format) {
    return 1u << (format->exponent_bits + format->fraction_bits);
}

uint32_t sim_format_encode(const sim_format *format, double value, sim_rounding rounding,
                           bool saturate) {
    if (isnan(value))
        return sign_bit(format) - 1;
    uint32_t sign = signbit(value) ? sign_bit(format) : 0;
    uint32_t beyond = sign | (format->largest + !saturate);
    if (isinf(value))
        return beyond;

    int lowest = lowest_exponent(format);
    int exponent = value != 0 && ilogb(value) > lowest ? ilogb(value) : lowest;
    double steps = ldexp(fabs(value), format->fraction_bits - exponent);
    bool truncates = rounding == SIM_TO_ZERO || rounding == (sign ? SIM_UP : SIM_DOWN);
    if (rounding == SIM_NEAREST)
        steps = nearbyint(steps);
    else if (rounding == SIM_AWAY)
        steps = round(steps);
    else
        steps = truncates ? floor(steps) : ceil(steps);

    /* The leading bit of `steps` carries into the exponent field. */
    uint32_t bits = ((uint32_t)(exponent - lowest) << format->fraction_bits) + (uint32_t)steps;
    if (bits <= format->largest)
        return sign | bits;
    return truncates ? sign | format->largest : beyond;
}

double sim_format_decode(const sim_format *format, uint32_t bits) {
    uint32_t magnitude = bits & (sign_bit(format) - 1);
    double sign = bits & sign_bit(format) ? -1 : 1;
    if (magnitude > format->largest)
        return format->has_infinity && magnitude == format->largest + 1 ? sign * INFINITY : NAN;
    uint32_t field = magnitude >> format->fraction_bits;
    uint32_t above_lowest = field ? field - 1 : 0;
    uint32_t steps = magnitude - (above_lowest << format->fraction_bits);
    return sign * ldexp(steps, lowest_exponent(format) + (int)above_lowest - format->fraction_bits);
}
