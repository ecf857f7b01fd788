/* Tokens and literals. */
#include "ptx/parser.h"
#include "support/formats.h"

#include <ctype.h>
#include <locale.h>

double sim_read_real(const char *text, char **end) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    double number = strtod_l(text, end, plain);
    freelocale(plain);
    return number;
}

static bool is_name_char(char c) {
    return isalnum((unsigned char)c) || c == '_' || c == '$' || c == '%';
}

static const char *skip_blanks(const char *at, uint32_t *line) {
    for (;;) {
        if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            for (at += 2; *at && !(at[0] == '*' && at[1] == '/'); at++)
                *line += *at == '\n';
            at += *at ? 2 : 0;
        } else if (isspace((unsigned char)*at)) {
            *line += *at++ == '\n';
        } else {
            return at;
        }
    }
}

/* An opcode with its modifiers is one token, but `.reg.b16` is two directives. */
static const char *token_end(const char *start) {
    const char *at = start + 1;
    if (*start == '"') {
        at += strcspn(at, "\"\n");
        return at + (*at == '"');
    }
    if (isdigit((unsigned char)*start) && !(*start == '0' && isalpha((unsigned char)*at))) {
        char *end;
        (void)sim_read_real(start, &end);
        at = end;
    } else if (*start != '.' && !is_name_char(*start)) {
        return at;
    }
    for (;;) {
        if (at[0] == ':' && at[1] == ':')
            at += 2;
        else if (is_name_char(*at) || (*at == '.' && *start != '.'))
            at++;
        else
            return at;
    }
}

void sim_tokenize(sim_parser *parser) {
    uint32_t line = 1;
    const char *at = skip_blanks(parser->module->text, &line);
    while (*at) {
        const char *end = token_end(at);
        *SIM_APPEND(parser->tokens) = (sim_token){at, (uint32_t)(end - at), line};
        at = skip_blanks(end, &line);
    }
    /* Two end marks, so that looking one token ahead is always safe. */
    *SIM_APPEND(parser->tokens) = (sim_token){at, 0, line};
    *SIM_APPEND(parser->tokens) = (sim_token){at, 0, line};
    parser->next = parser->tokens.items;
}

void sim_refuse(sim_parser *parser, const char *format, ...) {
    const sim_token *blamed = parser->next - (parser->next != parser->tokens.items);
    sim_module_quote(parser->module, blamed->line, parser->why);
    sim_text_add(parser->why, ": ");
    va_list arguments;
    va_start(arguments, format);
    sim_text_add_list(parser->why, format, arguments);
    va_end(arguments);
    longjmp(parser->on_error, 1);
}

bool sim_token_is(const sim_token *token, const char *text) {
    return token->text[0] == text[0] && strncmp(token->text, text, token->length) == 0 &&
           text[token->length] == '\0';
}

bool sim_token_is_number(const sim_token *token) {
    return isdigit((unsigned char)token->text[0]) || token->text[0] == '-';
}

const sim_token *sim_take(sim_parser *parser) {
    if (parser->next->length == 0)
        sim_refuse(parser, "the module ends too soon");
    return parser->next++;
}

bool sim_accept(sim_parser *parser, const char *text) {
    bool found = sim_token_is(parser->next, text);
    parser->next += found;
    return found;
}

void sim_expect(sim_parser *parser, const char *text) {
    const sim_token *token = sim_take(parser);
    if (!sim_token_is(token, text))
        sim_refuse(parser, "expected %s, found %.*s", text, (int)token->length, token->text);
}

void sim_skip_line(sim_parser *parser) {
    uint32_t line = parser->next[-1].line;
    while (parser->next->length && parser->next->line == line)
        parser->next++;
}

void sim_skip_group(sim_parser *parser, const char *open, const char *close) {
    sim_expect(parser, open);
    for (int depth = 1; depth > 0;) {
        const sim_token *token = sim_take(parser);
        depth += sim_token_is(token, open) - sim_token_is(token, close);
    }
}

sim_type sim_type_named(const char *text, size_t length) {
    sim_token token = {text, (uint32_t)length, 0};
    sim_type type = 0;
    while (type < SIM_NO_TYPE && !sim_token_is(&token, sim_types[type].name))
        type++;
    return type;
}

sim_number sim_take_number(sim_parser *parser) {
    bool negative = sim_accept(parser, "-");
    const sim_token *token = sim_take(parser);
    const char *text = token->text;
    int prefix = text[0] == '0' ? tolower((unsigned char)text[1]) : 0;
    sim_number number = {0, SIM_S64};
    char *end;
    if (prefix == 'f' || prefix == 'd') {
        number = (sim_number){strtoull(text + 2, &end, 16), prefix == 'f' ? SIM_F32 : SIM_F64};
    } else if (prefix == 'b') {
        number.bits = strtoull(text + 2, &end, 2);
    } else {
        number.bits = strtoull(text, &end, 0);
        if (*end == '.' || *end == 'e' || *end == 'E')
            number = (sim_number){sim_double_bits(sim_read_real(text, &end)), SIM_F64};
    }
    if (end + (*end == 'U') != text + token->length)
        sim_refuse(parser, "%.*s is not a number", (int)token->length, text);
    if (negative && number.type == SIM_S64)
        number.bits = -number.bits;
    else if (negative)
        number.bits ^= UINT64_C(1) << (number.type == SIM_F32 ? 31 : 63);
    return number;
}

uint32_t sim_take_count(sim_parser *parser) {
    sim_number number = sim_take_number(parser);
    if (number.type != SIM_S64 || number.bits > INT32_MAX)
        sim_refuse(parser, "expected a count");
    return (uint32_t)number.bits;
}

uint64_t sim_number_as(sim_parser *parser, sim_number number, sim_type type) {
    if (number.type == SIM_F64 && type == SIM_F32)
        return sim_float_bits((float)sim_bits_double(number.bits));
    if (number.type == SIM_F32 && type == SIM_F64)
        return sim_double_bits(sim_bits_float((uint32_t)number.bits));
    if (number.type == SIM_S64 && (type == SIM_F32 || type == SIM_F64) && number.bits != 0)
        sim_refuse(parser, "an integer stands where a floating-point number belongs");
    return number.bits;
}
