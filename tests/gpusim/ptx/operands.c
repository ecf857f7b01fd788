/* Registers, literals, vectors and addresses as operands. */
#include "ptx/decoder.h"

static const struct {
    const char *name;
    int source;
} special_registers[] = {
    {"%tid.x", SIM_FROM_TID},
    {"%tid.y", SIM_FROM_TID + 1},
    {"%tid.z", SIM_FROM_TID + 2},
    {"%ntid.x", SIM_FROM_NTID},
    {"%ntid.y", SIM_FROM_NTID + 1},
    {"%ntid.z", SIM_FROM_NTID + 2},
    {"%ctaid.x", SIM_FROM_CTAID},
    {"%ctaid.y", SIM_FROM_CTAID + 1},
    {"%ctaid.z", SIM_FROM_CTAID + 2},
    {"%nctaid.x", SIM_FROM_NCTAID},
    {"%nctaid.y", SIM_FROM_NCTAID + 1},
    {"%nctaid.z", SIM_FROM_NCTAID + 2},
    {"%laneid", SIM_FROM_LANEID},
    {"%warpid", SIM_FROM_WARPID},
    {"%lanemask_eq", SIM_FROM_LANEMASK_EQ},
    {"%lanemask_lt", SIM_FROM_LANEMASK_LT},
    {"%lanemask_le", SIM_FROM_LANEMASK_LE},
    {"%lanemask_gt", SIM_FROM_LANEMASK_GT},
    {"%lanemask_ge", SIM_FROM_LANEMASK_GE},
    {"%dynamic_smem_size", SIM_FROM_DYNAMIC_SHARED_SIZE},
};

void sim_bind(sim_decoder *decoder, int position, uint32_t reg, bool writes) {
    sim_parser *parser = decoder->parser;
    uint32_t insn = (uint32_t)parser->kernel->code.count - 1;
    *SIM_APPEND(parser->uses) = (sim_use){insn, reg, (uint8_t)position, writes, decoder->guarded};
}

static uint32_t constant_of(sim_parser *parser, sim_type type, uint64_t value) {
    sim_width width = sim_width_of(type);
    if (width == SIM_PREDICATE)
        value = value ? SIM_ALL_LANES : 0;
    return sim_constant(parser, SIM_FROM_CONSTANT, width,
                        width == SIM_WIDE ? value : (uint32_t)value);
}

void sim_bind_constant(sim_decoder *decoder, int position, sim_type type, uint64_t value) {
    sim_bind(decoder, position, constant_of(decoder->parser, type, value), false);
}

bool sim_has_operand(const sim_decoder *decoder) {
    return !sim_token_is(decoder->parser->next, ";");
}

bool sim_next_is_predicate(const sim_decoder *decoder) {
    const sim_parser *parser = decoder->parser;
    sim_symbol symbol;
    return sim_token_is(parser->next, "!") ||
           (sim_find_symbol(parser, parser->next, &symbol) && symbol.kind == SIM_IS_REGISTER &&
            parser->registers.items[symbol.value].width == SIM_PREDICATE);
}

size_t sim_next_vector_length(const sim_decoder *decoder) {
    const sim_token *token = decoder->parser->next;
    size_t length = sim_token_is(token, "{");
    for (; length && token->length && !sim_token_is(token, "}"); token++)
        length += sim_token_is(token, ",");
    return length;
}

static int64_t take_offset(sim_parser *parser) {
    int64_t offset = 0;
    while (sim_accept(parser, "+") || sim_token_is(parser->next, "-"))
        offset += (int64_t)sim_take_number(parser).bits;
    return offset;
}

static uint32_t take_source(sim_parser *parser, sim_type type) {
    if (sim_token_is_number(parser->next))
        return constant_of(parser, type, sim_number_as(parser, sim_take_number(parser), type));
    const sim_token *name = sim_take(parser);
    sim_symbol symbol;
    if (sim_find_symbol(parser, name, &symbol)) {
        if (symbol.kind == SIM_IS_REGISTER)
            return (uint32_t)symbol.value;
        if (symbol.kind == SIM_IS_VARIABLE)
            return sim_address_constant(parser, &symbol, (uint64_t)take_offset(parser));
    }
    for (size_t i = 0; i < SIM_COUNT(special_registers); i++) {
        if (sim_token_is(name, special_registers[i].name))
            return sim_constant(parser, special_registers[i].source, SIM_NARROW, 0);
    }
    if (sim_token_is(name, "WARP_SZ"))
        return constant_of(parser, type, SIM_LANES);
    sim_refuse(parser, "unknown operand %.*s", (int)name->length, name->text);
}

/* A register may be wider than the type: loads, stores and conversions allow it. */
static sim_width check_width(sim_parser *parser, uint32_t reg, sim_type type) {
    sim_width width = parser->registers.items[reg].width;
    sim_width wanted = sim_width_of(type);
    if (width != wanted && !(width == SIM_WIDE && wanted == SIM_NARROW))
        sim_refuse(parser, "an operand does not suit the instruction's type");
    return width;
}

void sim_read(sim_decoder *decoder, int position, sim_type type) {
    sim_parser *parser = decoder->parser;
    if (type == SIM_PRED && sim_accept(parser, "!"))
        decoder->insn->flags |= SIM_NEGATED;
    uint32_t reg = take_source(parser, type);
    check_width(parser, reg, type);
    sim_bind(decoder, position, reg, false);
    sim_accept(parser, ",");
}

void sim_write(sim_decoder *decoder, int position, sim_type type) {
    sim_parser *parser = decoder->parser;
    if (!sim_accept(parser, "_")) { /* An operand left unbound is slot 0, which nothing reads. */
        uint32_t reg = (uint32_t)sim_take_symbol(parser, SIM_IS_REGISTER).value;
        if (check_width(parser, reg, type) == SIM_WIDE)
            decoder->insn->flags |= SIM_WIDE_RESULT;
        sim_bind(decoder, position, reg, true);
    }
    sim_accept(parser, ",");
}

static void take_vector(sim_decoder *decoder, int position, size_t count, sim_type type,
                        void (*take)(sim_decoder *, int, sim_type)) {
    size_t length = sim_next_vector_length(decoder);
    if (length == 0 && count == 1) {
        take(decoder, position, type);
        return;
    }
    sim_expect(decoder->parser, "{");
    if (length != count)
        sim_refuse(decoder->parser, "expected a vector of %zu", count);
    for (size_t i = 0; i < count; i++)
        take(decoder, position + (int)i, type);
    sim_expect(decoder->parser, "}");
    sim_accept(decoder->parser, ",");
}

void sim_read_vector(sim_decoder *decoder, int position, size_t count, sim_type type) {
    take_vector(decoder, position, count, type, sim_read);
}

void sim_write_vector(sim_decoder *decoder, int position, size_t count, sim_type type) {
    take_vector(decoder, position, count, type, sim_write);
}

/* Makes room for `count` more long operands, and returns the position of the first. */
static int add_long_operands(sim_decoder *decoder, size_t count) {
    sim_kernel *kernel = decoder->parser->kernel;
    if (decoder->long_operands == 0)
        decoder->insn->long_operands = (uint32_t)kernel->long_operands.count;
    for (size_t i = 0; i < count; i++)
        *SIM_APPEND(kernel->long_operands) = 0;
    decoder->long_operands += count;
    return (int)(SIM_OPERANDS + decoder->long_operands - count);
}

void sim_read_long_vector(sim_decoder *decoder, size_t count) {
    sim_read_vector(decoder, add_long_operands(decoder, count), count, SIM_B32);
}

void sim_update_long_vector(sim_decoder *decoder, size_t count) {
    sim_write_vector(decoder, add_long_operands(decoder, count), count, SIM_B32);
}

uint32_t sim_read_count(sim_decoder *decoder) {
    uint32_t count = sim_take_count(decoder->parser);
    sim_accept(decoder->parser, ",");
    return count;
}

static uint64_t window_of(sim_space space) {
    if (space == SIM_SHARED)
        return SIM_SHARED_WINDOW;
    return space == SIM_LOCAL ? SIM_LOCAL_WINDOW : 0;
}

sim_address sim_take_address(sim_decoder *decoder, sim_space space) {
    sim_parser *parser = decoder->parser;
    sim_address address = {0};
    sim_expect(parser, "[");
    address.is_variable = sim_find_symbol(parser, parser->next, &address.variable) &&
                          address.variable.kind == SIM_IS_VARIABLE;
    if (address.is_variable) {
        sim_take(parser);
        address.offset = space == SIM_GENERIC ? (int64_t)window_of(address.variable.space) : 0;
        address.base = sim_address_constant(parser, &address.variable, 0);
    } else {
        address.base = take_source(parser, SIM_U64);
    }
    address.offset += take_offset(parser);
    bool wide = check_width(parser, address.base, SIM_U32) == SIM_WIDE;
    if (!wide && space != SIM_SHARED && space != SIM_LOCAL)
        sim_refuse(parser, "the address needs a 64-bit register");
    sim_expect(parser, "]");
    sim_accept(parser, ",");
    return address;
}

sim_address sim_read_address(sim_decoder *decoder, int position) {
    sim_address address = sim_take_address(decoder, decoder->insn->space);
    decoder->insn->offset = address.offset;
    sim_bind(decoder, position, address.base, false);
    return address;
}
