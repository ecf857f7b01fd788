/* A kernel's parameters, blocks, labels and calls. Calls are inlined, so recursion is refused. */
#include "ptx/decoder.h"

enum {
    MAX_CALL_DEPTH = 24,
    MAX_CALL_ARGUMENTS = 64,
    MAX_PARAM_BYTES = 32764,
    MAX_LOCAL_BYTES = 512 << 10,
    MAX_INSTRUCTIONS = 1 << 22,
};

static void parse_block(sim_parser *parser);

static uint32_t new_label(sim_parser *parser) {
    *SIM_APPEND(parser->labels) = 0;
    return (uint32_t)parser->labels.count - 1;
}

/* Branches go forward too, so a block's labels are declared on entry. */
static void declare_labels(sim_parser *parser) {
    int depth = 0;
    for (const sim_token *token = parser->next; token->length && depth >= 0; token++) {
        depth += (token->text[0] == '{') - (token->text[0] == '}');
        if (depth == 0 && token[1].text[0] == ':')
            sim_declare(
                parser,
                (sim_symbol){.name = *token, .kind = SIM_IS_LABEL, .value = new_label(parser)});
    }
}

static void parse_label(sim_parser *parser) {
    sim_kernel *kernel = parser->kernel;
    uint64_t label = sim_take_symbol(parser, SIM_IS_LABEL).value;
    sim_expect(parser, ":");
    if (!sim_accept(parser, ".branchtargets")) {
        parser->labels.items[label] = (uint32_t)kernel->code.count;
        return;
    }
    size_t table = kernel->branch_tables.count;
    parser->labels.items[label] = (uint32_t)table;
    *SIM_APPEND(kernel->branch_tables) = 0;
    do {
        uint32_t target = (uint32_t)sim_take_symbol(parser, SIM_IS_LABEL).value;
        *SIM_APPEND(kernel->branch_tables) = target;
        kernel->branch_tables.items[table]++;
    } while (sim_accept(parser, ","));
    sim_expect(parser, ";");
}

static void parse_registers(sim_parser *parser) {
    const sim_token *word = sim_take(parser);
    sim_type type = sim_type_named(word->text + 1, word->length - 1);
    if (type == SIM_NO_TYPE)
        sim_refuse(parser, "unknown register type %.*s", (int)word->length, word->text);
    do {
        sim_symbol symbol = {.name = *sim_take(parser),
                             .kind = SIM_IS_REGISTER,
                             .value = parser->registers.count,
                             .size = 1};
        if (sim_accept(parser, "<")) {
            symbol.kind = SIM_IS_REGISTER_RANGE;
            symbol.size = sim_take_count(parser);
            sim_expect(parser, ">");
        }
        if (symbol.size > MAX_INSTRUCTIONS)
            sim_refuse(parser, "too many registers");
        for (uint32_t i = 0; i < symbol.size; i++)
            sim_new_register(parser, sim_width_of(type));
        sim_declare(parser, symbol);
    } while (sim_accept(parser, ","));
    sim_expect(parser, ";");
}

/* The parameters of a call live in local memory too, and go by their generic address. */
static void parse_local(sim_parser *parser, sim_space space) {
    sim_declaration declared = sim_take_declaration(parser);
    uint64_t start = sim_round_up(parser->local_top, declared.align);
    if (start + declared.bytes > MAX_LOCAL_BYTES)
        sim_refuse(parser, "a thread has at most 512 KiB of local memory");
    parser->local_top = (uint32_t)start + declared.bytes;
    if (parser->local_top > parser->kernel->local_bytes)
        parser->kernel->local_bytes = parser->local_top;
    sim_declare_variable(parser, &declared, space,
                         space == SIM_LOCAL ? start : SIM_LOCAL_WINDOW + start);
    sim_expect(parser, ";");
}

static void parse_directive(sim_parser *parser) {
    const sim_token *word = sim_take(parser);
    if (sim_token_is(word, ".reg")) {
        parse_registers(parser);
    } else if (sim_token_is(word, ".local")) {
        parse_local(parser, SIM_LOCAL);
    } else if (sim_token_is(word, ".param")) {
        parse_local(parser, SIM_GENERIC);
    } else if (sim_token_is(word, ".shared")) {
        sim_declaration declared = sim_take_declaration(parser);
        sim_declare_variable(parser, &declared, SIM_SHARED, 0);
        sim_expect(parser, ";");
    } else if (sim_token_is(word, ".pragma")) {
        sim_take(parser);
        sim_expect(parser, ";");
    } else if (sim_token_is(word, ".loc")) {
        sim_skip_line(parser);
    } else {
        sim_refuse(parser, "unknown directive %.*s", (int)word->length, word->text);
    }
}

static void parse_block(sim_parser *parser) {
    size_t outer_symbols = parser->symbols.count;
    uint32_t outer_local_top = parser->local_top;
    sim_expect(parser, "{");
    declare_labels(parser);
    while (!sim_accept(parser, "}")) {
        if (sim_token_is(parser->next, "{"))
            parse_block(parser);
        else if (parser->next->text[0] == '.')
            parse_directive(parser);
        else if (sim_token_is(parser->next + 1, ":"))
            parse_label(parser);
        else if (!sim_accept(parser, ";"))
            sim_parse_instruction(parser);
    }
    parser->local_top = outer_local_top;
    sim_leave_scope(parser, outer_symbols);
}

typedef struct call_arguments {
    sim_symbol items[MAX_CALL_ARGUMENTS];
    size_t count;
} call_arguments;

static void take_arguments(sim_parser *parser, call_arguments *arguments) {
    sim_expect(parser, "(");
    while (!sim_accept(parser, ")")) {
        if (arguments->count == MAX_CALL_ARGUMENTS)
            sim_refuse(parser, "too many arguments");
        arguments->items[arguments->count++] = sim_take_symbol(parser, SIM_IS_VARIABLE);
        sim_accept(parser, ",");
    }
}

/* Makes each formal parameter another name for the caller's variable. */
static void bind_formals(sim_parser *parser, const call_arguments *arguments, size_t *bound) {
    if (!sim_accept(parser, "("))
        return;
    while (!sim_accept(parser, ")")) {
        sim_expect(parser, ".param");
        sim_token name = sim_take_declaration(parser).name;
        if (*bound == arguments->count)
            sim_refuse(parser, "a call passes too few arguments");
        sim_symbol alias = arguments->items[(*bound)++];
        alias.name = name;
        sim_declare(parser, alias);
        sim_accept(parser, ",");
    }
}

static void inline_function(sim_parser *parser, const sim_token *definition,
                            const call_arguments *arguments, uint32_t end_label) {
    if (parser->call_depth == MAX_CALL_DEPTH || parser->kernel->code.count > MAX_INSTRUCTIONS)
        sim_refuse(parser, "recursion is not simulated");
    const sim_token *resume = parser->next;
    size_t outer_symbols = parser->symbols.count;
    uint32_t outer_return = parser->return_label;
    parser->call_depth++;
    parser->return_label = end_label;
    parser->next = definition;

    size_t bound = 0;
    bind_formals(parser, arguments, &bound);
    sim_take(parser);
    bind_formals(parser, arguments, &bound);
    sim_accept(parser, ".noreturn");
    parse_block(parser);

    parser->next = resume;
    parser->return_label = outer_return;
    parser->call_depth--;
    sim_leave_scope(parser, outer_symbols);
}

bool sim_decode_call(sim_decoder *decoder) {
    sim_parser *parser = decoder->parser;
    call_arguments arguments = {.count = 0};
    if (sim_token_is(parser->next, "(")) {
        take_arguments(parser, &arguments);
        sim_expect(parser, ",");
    }
    bool asserts = sim_accept(parser, "__assertfail");
    const sim_token *definition =
        asserts ? NULL : sim_take_symbol(parser, SIM_IS_FUNCTION).definition;
    if (sim_accept(parser, ","))
        take_arguments(parser, &arguments);
    if (asserts)
        return false;

    /* The call itself becomes a branch around the body, for the lanes that its guard leaves out. */
    uint32_t end_label = new_label(parser);
    decoder->insn->flow = SIM_BRANCH;
    decoder->insn->offset = end_label;
    decoder->insn->guard_flip = ~decoder->insn->guard_flip;
    inline_function(parser, definition, &arguments, end_label);
    parser->labels.items[end_label] = (uint32_t)parser->kernel->code.count;
    return true;
}

static void parse_params(sim_parser *parser) {
    sim_kernel *kernel = parser->kernel;
    sim_expect(parser, "(");
    while (!sim_accept(parser, ")")) {
        sim_expect(parser, ".param");
        sim_declaration declared = sim_take_declaration(parser);
        uint64_t offset = sim_round_up(kernel->param_bytes, declared.align);
        if (offset + declared.bytes > MAX_PARAM_BYTES)
            sim_refuse(parser, "parameters take more than %d bytes", MAX_PARAM_BYTES);
        kernel->param_bytes = (uint32_t)offset + declared.bytes;
        *SIM_APPEND(kernel->params) = (sim_param){(uint32_t)offset, declared.bytes};
        sim_declare_variable(parser, &declared, SIM_PARAM, SIM_PARAM_WINDOW + offset);
        sim_accept(parser, ",");
    }
}

static void take_block_shape(sim_parser *parser, uint32_t shape[3]) {
    shape[0] = sim_take_count(parser);
    for (int axis = 1; axis < 3; axis++)
        shape[axis] = sim_accept(parser, ",") ? sim_take_count(parser) : 1;
}

static void parse_launch_bounds(sim_parser *parser) {
    sim_kernel *kernel = parser->kernel;
    while (!sim_token_is(parser->next, "{")) {
        const sim_token *word = sim_take(parser);
        if (sim_token_is(word, ".maxntid")) {
            uint32_t shape[3];
            take_block_shape(parser, shape);
            kernel->max_threads = shape[0] * shape[1] * shape[2];
        } else if (sim_token_is(word, ".reqntid")) {
            take_block_shape(parser, kernel->required_block);
        } else if (sim_token_is(word, ".maxnreg")) {
            kernel->max_registers = sim_take_count(parser);
        } else if (sim_token_is(word, ".minnctapersm")) {
            kernel->min_blocks = sim_take_count(parser);
        } else {
            sim_refuse(parser, "unknown directive %.*s", (int)word->length, word->text);
        }
    }
}

static void resolve_labels(sim_parser *parser) {
    sim_kernel *kernel = parser->kernel;
    for (size_t i = 0; i < kernel->code.count; i++) {
        sim_insn *insn = &kernel->code.items[i];
        if (insn->flow == SIM_BRANCH || insn->flow == SIM_INDEXED_BRANCH)
            insn->offset = parser->labels.items[insn->offset];
    }
    uint32_t *tables = kernel->branch_tables.items;
    for (size_t table = 0; table < kernel->branch_tables.count; table += tables[table] + 1) {
        for (size_t i = 1; i <= tables[table]; i++)
            tables[table + i] = parser->labels.items[tables[table + i]];
    }
}

void sim_parse_kernel(sim_parser *parser) {
    sim_kernel *kernel = parser->kernel;
    size_t module_symbols = parser->symbols.count;
    parser->registers.count = 0;
    parser->uses.count = 0;
    parser->labels.count = 0;
    parser->shared.count = 0;
    memset(parser->constant_buckets, 0, sizeof parser->constant_buckets);
    parser->dynamic_shared_align = 16;
    parser->carry = sim_new_register(parser, SIM_NARROW);

    parse_params(parser);
    parse_launch_bounds(parser);
    parse_block(parser);
    sim_emit_final_exit(parser);
    sim_leave_scope(parser, module_symbols);

    kernel->local_bytes = (uint32_t)sim_round_up(kernel->local_bytes, 16);
    kernel->dynamic_shared_start = (uint32_t)sim_round_up(
        SIM_SHARED_START + kernel->static_shared_bytes, parser->dynamic_shared_align);
    resolve_labels(parser);
    sim_watch_wgmma_registers(parser);
    sim_assign_slots(parser);
}
