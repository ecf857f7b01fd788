/* Declarations, nested scopes and the kernel's constants. */
#include "ptx/parser.h"

#include <ctype.h>

sim_declaration sim_take_declaration(sim_parser *parser) {
    sim_declaration declared = {.type = SIM_NO_TYPE};
    bool pointer = false; /* What follows .ptr describes the memory pointed to. */
    while (parser->next->text[0] == '.') {
        const sim_token *word = sim_take(parser);
        if (sim_token_is(word, ".align")) {
            uint32_t align = sim_take_count(parser);
            declared.align = pointer ? declared.align : align;
        } else if (sim_token_is(word, ".ptr")) {
            pointer = true;
        } else if (!pointer) {
            declared.type = sim_type_named(word->text + 1, word->length - 1);
            if (declared.type == SIM_NO_TYPE)
                sim_refuse(parser, "unknown type %.*s", (int)word->length, word->text);
        }
    }
    declared.name = *sim_take(parser);
    uint64_t bytes = sim_type_bytes(declared.type);
    if (bytes == 0)
        sim_refuse(parser, "the variable has no size");
    if (declared.align == 0)
        declared.align = (uint32_t)bytes;
    while (sim_accept(parser, "[")) {
        bytes *= sim_token_is(parser->next, "]") ? 0 : sim_take_count(parser);
        sim_expect(parser, "]");
        if (bytes > INT32_MAX)
            sim_refuse(parser, "the variable is too large");
    }
    declared.bytes = (uint32_t)bytes;
    return declared;
}

static uint32_t bucket_of(const sim_token *name) {
    uint32_t hash = 0;
    for (uint32_t i = 0; i < name->length; i++)
        hash = hash * 31 + (unsigned char)name->text[i];
    return hash % SIM_SYMBOL_BUCKETS;
}

void sim_declare(sim_parser *parser, sim_symbol symbol) {
    uint32_t *bucket = &parser->symbol_buckets[bucket_of(&symbol.name)];
    symbol.shadowed = *bucket;
    *SIM_APPEND(parser->symbols) = symbol;
    *bucket = (uint32_t)parser->symbols.count;
}

void sim_declare_variable(sim_parser *parser, const sim_declaration *declared, sim_space space,
                          uint64_t address) {
    sim_declare(parser, (sim_symbol){.name = declared->name,
                                     .kind = SIM_IS_VARIABLE,
                                     .space = space,
                                     .value = address,
                                     .size = declared->bytes,
                                     .align = declared->align});
}

void sim_leave_scope(sim_parser *parser, size_t symbols_kept) {
    while (parser->symbols.count > symbols_kept) {
        const sim_symbol *symbol = &parser->symbols.items[--parser->symbols.count];
        parser->symbol_buckets[bucket_of(&symbol->name)] = symbol->shadowed;
    }
}

/* The newest symbol of that name: a plain one if `index` is negative, else a range holding it. */
static const sim_symbol *newest(const sim_parser *parser, const sim_token *name, int64_t index) {
    for (uint32_t at = parser->symbol_buckets[bucket_of(name)]; at;) {
        const sim_symbol *symbol = &parser->symbols.items[at - 1];
        bool fits =
            symbol->kind == SIM_IS_REGISTER_RANGE ? index >= 0 && index < symbol->size : index < 0;
        if (fits && symbol->name.length == name->length &&
            memcmp(symbol->name.text, name->text, name->length) == 0)
            return symbol;
        at = symbol->shadowed;
    }
    return NULL;
}

bool sim_find_symbol(const sim_parser *parser, const sim_token *name, sim_symbol *found) {
    sim_token stem = *name;
    while (stem.length > 1 && isdigit((unsigned char)stem.text[stem.length - 1]))
        stem.length--;
    int64_t index = stem.length < name->length ? strtoll(stem.text + stem.length, NULL, 10) : -1;
    const sim_symbol *plain = newest(parser, name, -1);
    const sim_symbol *range = index >= 0 ? newest(parser, &stem, index) : NULL;
    if (range && (!plain || range > plain)) {
        *found = (sim_symbol){.kind = SIM_IS_REGISTER, .value = range->value + (uint64_t)index};
        return true;
    }
    if (plain)
        *found = *plain;
    return plain != NULL;
}

sim_symbol sim_take_symbol(sim_parser *parser, sim_symbol_kind kind) {
    static const char *const kinds[] = {[SIM_IS_REGISTER] = "register",
                                        [SIM_IS_LABEL] = "label",
                                        [SIM_IS_VARIABLE] = "variable",
                                        [SIM_IS_FUNCTION] = "function defined in this module"};
    const sim_token *name = sim_take(parser);
    sim_symbol symbol;
    if (!sim_find_symbol(parser, name, &symbol) || symbol.kind != kind)
        sim_refuse(parser, "%.*s is not a %s", (int)name->length, name->text, kinds[kind]);
    return symbol;
}

uint32_t sim_new_register(sim_parser *parser, sim_width width) {
    *SIM_APPEND(parser->registers) = (sim_register){.width = width, .source = SIM_FROM_POISON};
    return (uint32_t)parser->registers.count - 1;
}

uint32_t sim_constant(sim_parser *parser, sim_source source, sim_width width, uint64_t value) {
    uint64_t key = value + source;
    uint32_t *bucket = &parser->constant_buckets[sim_random(&key) % SIM_CONSTANT_BUCKETS];
    for (uint32_t at = *bucket; at; at = parser->registers.items[at - 1].next_constant) {
        const sim_register *known = &parser->registers.items[at - 1];
        if (known->value == value && known->width == width && known->source == source)
            return at - 1;
    }
    *SIM_APPEND(parser->registers) = (sim_register){value, *bucket, width, source};
    *bucket = (uint32_t)parser->registers.count;
    return *bucket - 1;
}

/* A kernel pays only for the shared variables that it mentions. */
static uint32_t place_shared(sim_parser *parser, const sim_symbol *variable) {
    for (size_t i = 0; i < parser->shared.count; i++) {
        if (parser->shared.items[i].variable == variable->name.text)
            return parser->shared.items[i].address;
    }
    uint64_t start = sim_round_up(parser->kernel->static_shared_bytes, variable->align);
    if (start + variable->size > 48 << 10)
        sim_refuse(parser, "the kernel has more than 48 KiB of static shared memory");
    parser->kernel->static_shared_bytes = (uint32_t)start + variable->size;
    uint32_t address = SIM_SHARED_START + (uint32_t)start;
    *SIM_APPEND(parser->shared) = (sim_placement){variable->name.text, address};
    return address;
}

uint32_t sim_address_constant(sim_parser *parser, const sim_symbol *variable, uint64_t offset) {
    if (variable->space != SIM_SHARED)
        return sim_constant(parser, SIM_FROM_CONSTANT, SIM_WIDE, variable->value + offset);
    if (variable->size > 0)
        return sim_constant(parser, SIM_FROM_CONSTANT, SIM_WIDE,
                            place_shared(parser, variable) + offset);
    if (variable->align > parser->dynamic_shared_align)
        parser->dynamic_shared_align = variable->align;
    return sim_constant(parser, SIM_FROM_DYNAMIC_SHARED, SIM_WIDE, offset);
}
