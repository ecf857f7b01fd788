/* The state of one module's load, shared by the files of this folder. */
#ifndef GPUSIM_PARSER_H
#define GPUSIM_PARSER_H

#include "ptx/program.h"

#include <setjmp.h>

typedef struct sim_token {
    const char *text;
    uint32_t length; /* Zero at the end of the module. */
    uint32_t line;
} sim_token;

typedef enum sim_symbol_kind {
    SIM_IS_REGISTER,
    SIM_IS_REGISTER_RANGE, /* %r<N> */
    SIM_IS_LABEL,
    SIM_IS_VARIABLE,
    SIM_IS_FUNCTION,
} sim_symbol_kind;

typedef struct sim_symbol {
    sim_token name;
    sim_symbol_kind kind;
    sim_space space;
    uint64_t value; /* A register's or label's number, or a variable's address. */
    uint32_t size;  /* Registers in a range, or bytes. Zero for dynamic shared memory. */
    uint32_t align;
    const sim_token *definition; /* Of a function: the token after .func. */
    uint32_t shadowed;           /* One past the previous symbol in the same bucket. */
} sim_symbol;

/* A register as the PTX names it, or a constant, before it has a slot. */
typedef struct sim_register {
    uint64_t value;
    uint32_t next_constant; /* One past the previous constant in the same bucket. */
    uint8_t width;
    uint8_t source;
} sim_register;

typedef struct sim_use {
    uint32_t insn;
    uint32_t reg;
    uint8_t position;
    bool writes;
    bool guarded;
} sim_use;

typedef struct sim_placement {
    const char *variable; /* The name in its declaration. */
    uint32_t address;
} sim_placement;

enum { SIM_SYMBOL_BUCKETS = 4096, SIM_CONSTANT_BUCKETS = 512 };

typedef struct sim_parser {
    sim_module *module;
    int device;
    int arch;
    jmp_buf on_error;
    CUresult error;
    sim_text *why;

    SIM_LIST(sim_token) tokens;
    const sim_token *next;
    SIM_LIST(sim_symbol) symbols;
    uint32_t symbol_buckets[SIM_SYMBOL_BUCKETS];

    /* The rest describes the kernel being built. */
    sim_kernel *kernel;
    SIM_LIST(sim_register) registers;
    uint32_t constant_buckets[SIM_CONSTANT_BUCKETS];
    SIM_LIST(sim_use) uses;    /* In program order. */
    SIM_LIST(uint32_t) labels; /* An instruction, or the start of a branch table. */
    SIM_LIST(sim_placement) shared;
    uint32_t dynamic_shared_align;
    uint32_t local_top;
    uint32_t carry; /* The register behind .cc. */
    uint32_t call_depth;
    uint32_t return_label;
} sim_parser;

/* lexer.c */
void sim_tokenize(sim_parser *parser);
/* Ends the load, blaming the line of the token last taken. */
_Noreturn void sim_refuse(sim_parser *parser, const char *format, ...) SIM_PRINTF(2);
bool sim_token_is(const sim_token *token, const char *text);
bool sim_token_is_number(const sim_token *token);
const sim_token *sim_take(sim_parser *parser);
bool sim_accept(sim_parser *parser, const char *text);
void sim_expect(sim_parser *parser, const char *text);
void sim_skip_line(sim_parser *parser);
void sim_skip_group(sim_parser *parser, const char *open, const char *close);
sim_type sim_type_named(const char *text, size_t length);

typedef struct sim_number {
    uint64_t bits;
    sim_type type; /* SIM_S64, SIM_F32 or SIM_F64. */
} sim_number;

sim_number sim_take_number(sim_parser *parser);
uint32_t sim_take_count(sim_parser *parser);
uint64_t sim_number_as(sim_parser *parser, sim_number number, sim_type type);

/* symbols.c */
typedef struct sim_declaration {
    sim_token name;
    sim_type type;
    uint32_t align;
    uint32_t bytes; /* Zero for `name[]`. */
} sim_declaration;

sim_declaration sim_take_declaration(sim_parser *parser);
void sim_declare(sim_parser *parser, sim_symbol symbol);
void sim_declare_variable(sim_parser *parser, const sim_declaration *declared, sim_space space,
                          uint64_t address);
void sim_leave_scope(sim_parser *parser, size_t symbols_kept);
bool sim_find_symbol(const sim_parser *parser, const sim_token *name, sim_symbol *found);
sim_symbol sim_take_symbol(sim_parser *parser, sim_symbol_kind kind);
uint32_t sim_new_register(sim_parser *parser, sim_width width);
uint32_t sim_constant(sim_parser *parser, sim_source source, sim_width width, uint64_t value);
/* A constant that holds the variable's address in its own state space, plus `offset`. */
uint32_t sim_address_constant(sim_parser *parser, const sim_symbol *variable, uint64_t offset);

/* body.c: builds parser->kernel from the tokens after its name. */
void sim_parse_kernel(sim_parser *parser);

/* decoder.c */
void sim_parse_instruction(sim_parser *parser);

/* watches.c */
void sim_watch_wgmma_registers(sim_parser *parser);

/* slots.c */
void sim_assign_slots(sim_parser *parser);

/* strtod, whatever locale the program has chosen. */
double sim_read_real(const char *text, char **end);

#endif
