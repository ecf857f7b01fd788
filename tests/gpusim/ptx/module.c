/* The top level of a module: its header, variables and functions. */
#include "machine/heap.h"
#include "ptx/parser.h"

#include <ctype.h>

enum { NEWEST_PTX_VERSION = 90 };

static char *copy_text(const char *text, size_t length) {
    return memcpy(sim_alloc(length + 1), text, length);
}

static void parse_header(sim_parser *parser) {
    sim_expect(parser, ".version");
    const sim_token *version = sim_take(parser);
    if (sim_read_real(version->text, NULL) * 10 > NEWEST_PTX_VERSION + 0.5) {
        parser->error = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
        sim_refuse(parser, "this driver reads PTX up to version 9.0");
    }

    sim_expect(parser, ".target");
    const sim_token *target = sim_take(parser);
    if (strncmp(target->text, "sm_", 3) != 0)
        sim_refuse(parser, "unknown target");
    char *suffix;
    int wanted = parser->module->target = (int)strtol(target->text + 3, &suffix, 10);
    parser->module->target_is_exact = *suffix == 'a';
    if (wanted > parser->arch || (*suffix == 'a' && wanted != parser->arch))
        sim_refuse(parser, "the target does not run on sm_%d", parser->arch);
    sim_skip_line(parser);

    sim_expect(parser, ".address_size");
    sim_expect(parser, "64");
}

static uint64_t take_initial_value(sim_parser *parser, sim_type type) {
    if (sim_token_is_number(parser->next))
        return sim_number_as(parser, sim_take_number(parser), type);
    bool generic = sim_accept(parser, "generic");
    if (generic)
        sim_expect(parser, "(");
    uint64_t address = sim_take_symbol(parser, SIM_IS_VARIABLE).value;
    if (generic)
        sim_expect(parser, ")");
    return address + (sim_accept(parser, "+") ? sim_take_count(parser) : 0);
}

static void parse_initializer(sim_parser *parser, sim_type type, const sim_allocation *memory) {
    bool braced = sim_accept(parser, "{");
    uint64_t filled = 0;
    do {
        uint64_t value = take_initial_value(parser, type);
        if (filled == memory->bytes)
            sim_refuse(parser, "too many initial values");
        memcpy(memory->host + filled, &value, sim_type_bytes(type));
        filled += sim_type_bytes(type);
    } while (braced && sim_accept(parser, ","));
    if (braced)
        sim_expect(parser, "}");
}

static void parse_global(sim_parser *parser) {
    sim_declaration declared = sim_take_declaration(parser);
    if (declared.bytes == 0)
        sim_refuse(parser, "the variable has no size");
    sim_allocation *memory = sim_heap_alloc(parser->device, declared.bytes);
    if (!memory) {
        parser->error = CUDA_ERROR_OUT_OF_MEMORY;
        sim_refuse(parser, "no memory for the variable");
    }
    memory->in_module = true;
    memset(memory->host, 0, declared.bytes);
    *SIM_APPEND(parser->module->variables) =
        (sim_variable){copy_text(declared.name.text, declared.name.length), memory->address};
    sim_declare_variable(parser, &declared, SIM_GLOBAL, memory->address);
    if (sim_accept(parser, "="))
        parse_initializer(parser, declared.type, memory);
    sim_expect(parser, ";");
}

/* Returns false for a prototype. */
static bool skip_to_end_of_function(sim_parser *parser) {
    while (!sim_token_is(parser->next, "{")) {
        if (sim_token_is(sim_take(parser), ";"))
            return false;
    }
    sim_skip_group(parser, "{", "}");
    return true;
}

/* Only notes where the function is: each call parses it again, in place. */
static void note_function(sim_parser *parser) {
    sim_symbol function = {.kind = SIM_IS_FUNCTION, .definition = parser->next};
    if (sim_token_is(parser->next, "("))
        sim_skip_group(parser, "(", ")");
    function.name = *sim_take(parser);
    if (skip_to_end_of_function(parser))
        sim_declare(parser, function);
}

static void parse_top_level_item(sim_parser *parser) {
    const sim_token *word = sim_take(parser);
    if (sim_token_is(word, ".global") || sim_token_is(word, ".const")) {
        parse_global(parser);
    } else if (sim_token_is(word, ".shared")) {
        sim_declaration declared = sim_take_declaration(parser);
        sim_declare_variable(parser, &declared, SIM_SHARED, 0);
        sim_expect(parser, ";");
    } else if (sim_token_is(word, ".func")) {
        note_function(parser);
    } else if (sim_token_is(word, ".entry")) {
        skip_to_end_of_function(parser);
    } else if (sim_token_is(word, ".file") || sim_token_is(word, ".pragma")) {
        sim_skip_line(parser);
    } else if (sim_token_is(word, ".section")) {
        sim_take(parser);
        sim_skip_group(parser, "{", "}");
    } else if (!sim_token_is(word, ".visible") && !sim_token_is(word, ".weak") &&
               !sim_token_is(word, ".extern")) {
        sim_refuse(parser, "unknown directive %.*s", (int)word->length, word->text);
    }
}

/* Kernels come last, since they may call functions that are defined after them. */
static void parse_module(sim_parser *parser) {
    sim_tokenize(parser);
    parse_header(parser);
    while (parser->next->length)
        parse_top_level_item(parser);
    for (parser->next = parser->tokens.items; parser->next->length;) {
        if (!sim_token_is(sim_take(parser), ".entry"))
            continue;
        const sim_token *name = sim_take(parser);
        parser->kernel = SIM_APPEND(parser->module->kernels);
        *parser->kernel =
            (sim_kernel){.name = copy_text(name->text, name->length), .module = parser->module};
        sim_parse_kernel(parser);
    }
}

static CUresult try_to_parse(sim_parser *parser) {
    if (setjmp(parser->on_error))
        return parser->error;
    parse_module(parser);
    return CUDA_SUCCESS;
}

CUresult sim_module_load(sim_module *module, const char *text, int device, int arch,
                         sim_text *why) {
    *module = (sim_module){.text = copy_text(text, strlen(text))};
    sim_parser *parser = sim_alloc(sizeof *parser);
    parser->module = module;
    parser->device = device;
    parser->arch = arch;
    parser->error = CUDA_ERROR_INVALID_PTX;
    parser->why = why;
    CUresult result = try_to_parse(parser);
    free(parser->tokens.items);
    free(parser->symbols.items);
    free(parser->registers.items);
    free(parser->uses.items);
    free(parser->labels.items);
    free(parser->shared.items);
    free(parser);
    if (result != CUDA_SUCCESS)
        sim_module_release(module);
    return result;
}

void sim_module_release(sim_module *module) {
    for (size_t i = 0; i < module->kernels.count; i++) {
        sim_kernel *kernel = &module->kernels.items[i];
        free(kernel->name);
        free(kernel->code.items);
        free(kernel->branch_tables.items);
        free(kernel->presets.items);
        free(kernel->params.items);
        free(kernel->long_operands.items);
        free(kernel->touches.items);
    }
    for (size_t i = 0; i < module->variables.count; i++) {
        free(module->variables.items[i].name);
        sim_heap_free(sim_heap_find(module->variables.items[i].address));
    }
    free(module->kernels.items);
    free(module->variables.items);
    free(module->text);
    *module = (sim_module){0};
}

void sim_module_quote(const sim_module *module, uint32_t line, sim_text *text) {
    const char *at = module->text;
    for (uint32_t passed = 1; passed < line && *at; at++)
        passed += *at == '\n';
    at += strspn(at, " \t");
    char quoted[160];
    size_t length = 0;
    for (; *at && *at != '\n' && length < sizeof quoted; at++) {
        if (!isspace((unsigned char)*at))
            quoted[length++] = *at;
        else if (!isspace((unsigned char)at[1]))
            quoted[length++] = ' ';
    }
    sim_text_add(text, "PTX line %u `%.*s`", line, (int)length, quoted);
}
