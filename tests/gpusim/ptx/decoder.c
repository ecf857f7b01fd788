/* Splits a statement into opcode, types and modifiers, and finds the form that decodes it. */
#include "ptx/decoder.h"
#include "support/formats.h"

#include <fenv.h>
#include <pthread.h>

/* Those that refine another family's opcode, as cp.async.bulk does, come before it. */
static const sim_form *const families[] = {
    sim_tma_forms,        sim_mbarrier_forms, sim_wgmma_forms,   sim_register_pool_forms,
    sim_integer_forms,    sim_bit_forms,      sim_float_forms,   sim_half_forms,
    sim_convert_forms,    sim_compare_forms,  sim_move_forms,    sim_memory_forms,
    sim_atomic_forms,     sim_warp_forms,     sim_control_forms, sim_tensor_forms,
    sim_async_copy_forms,
};

enum { FORM_BUCKETS = 256 };

typedef struct form_entry {
    const sim_form *form;
} form_entry;

static SIM_LIST(form_entry) form_buckets[FORM_BUCKETS];

static sim_token first_word(const char *text, size_t limit, char separator) {
    uint32_t length = 0;
    while (length < limit && text[length] && text[length] != separator)
        length++;
    return (sim_token){text, length, 0};
}

static bool same_word(sim_token a, sim_token b) {
    return a.length == b.length && memcmp(a.text, b.text, a.length) == 0;
}

static size_t bucket_of(sim_token opcode) {
    size_t hash = 0;
    for (uint32_t i = 0; i < opcode.length; i++)
        hash = hash * 37 + (unsigned char)opcode.text[i];
    return hash % FORM_BUCKETS;
}

static void index_forms(void) {
    for (size_t i = 0; i < SIM_COUNT(families); i++) {
        for (const sim_form *form = families[i]; form->name; form++) {
            size_t bucket = bucket_of(first_word(form->name, SIZE_MAX, '.'));
            SIM_APPEND(form_buckets[bucket])->form = form;
        }
    }
}

static int find_modifier(const sim_decoder *decoder, sim_token word) {
    for (size_t i = 0; i < decoder->modifier_count; i++) {
        if (same_word(decoder->modifiers[i], word))
            return (int)i;
    }
    return -1;
}

static bool take_word(sim_decoder *decoder, sim_token word) {
    int at = find_modifier(decoder, word);
    if (at >= 0)
        decoder->modifiers[at] = decoder->modifiers[--decoder->modifier_count];
    return at >= 0;
}

bool sim_take_modifier(sim_decoder *decoder, const char *name) {
    return sim_take_choice(decoder, name) == 0;
}

int sim_take_choice(sim_decoder *decoder, const char *names) {
    for (int index = 0; *names && decoder->modifier_count; index++) {
        sim_token word = first_word(names, SIZE_MAX, ' ');
        if (take_word(decoder, word))
            return index;
        names += word.length + (names[word.length] == ' ');
    }
    return -1;
}

int sim_require_choice(sim_decoder *decoder, const char *names) {
    int index = sim_take_choice(decoder, names);
    if (index < 0)
        sim_refuse(decoder->parser, "unknown modifier: expected one of %s", names);
    return index;
}

sim_type sim_take_type(sim_decoder *decoder, uint32_t allowed) {
    bool present = decoder->types_taken < decoder->type_count;
    sim_type type = present ? decoder->types[decoder->types_taken++] : SIM_NO_TYPE;
    if (!(allowed >> type & 1))
        sim_refuse(decoder->parser, "unknown combination of types");
    return type;
}

sim_space sim_take_space(sim_decoder *decoder) {
    static const sim_space spaces[] = {SIM_GENERIC, SIM_GLOBAL, SIM_GLOBAL, SIM_SHARED, SIM_SHARED,
                                       SIM_LOCAL,   SIM_PARAM,  SIM_PARAM,  SIM_PARAM};
    const char *names = "global const shared shared::cta local param param::entry param::func";
    return spaces[sim_take_choice(decoder, names) + 1];
}

void sim_require_target(sim_decoder *decoder, int target) {
    if (decoder->parser->module->target < target)
        sim_refuse(decoder->parser, "the instruction needs sm_%d or later", target);
}

void sim_require_asynchrony(sim_decoder *decoder) {
    sim_require_target(decoder, 90);
    decoder->parser->kernel->asynchronous = true;
}

void sim_require_hopper(sim_decoder *decoder) {
    const sim_module *module = decoder->parser->module;
    if (module->target != 90 || !module->target_is_exact)
        sim_refuse(decoder->parser, "the instruction needs sm_90a");
    sim_require_asynchrony(decoder);
}

void sim_gather_whole_warp(sim_decoder *decoder) {
    decoder->insn->flow = SIM_COLLECTIVE;
    sim_bind_constant(decoder, SIM_MEMBERS, SIM_U32, SIM_ALL_LANES);
}

static void run_rounded(sim_warp *warp, const sim_insn *insn, uint32_t mask) {
    static const int modes[] = {
        [SIM_TO_ZERO] = FE_TOWARDZERO, [SIM_DOWN] = FE_DOWNWARD, [SIM_UP] = FE_UPWARD};
    fesetround(modes[insn->variant]);
    insn->inner(warp, insn, mask);
    fesetround(FE_TONEAREST);
}

void sim_use_host_rounding(sim_decoder *decoder) {
    sim_insn *insn = decoder->insn;
    if (insn->variant != SIM_NEAREST) {
        insn->inner = insn->run;
        insn->run = run_rounded;
    }
}

void sim_emit(sim_decoder *decoder, sim_handler *run) {
    sim_parser *parser = decoder->parser;
    decoder->insn = SIM_APPEND(parser->kernel->code);
    *decoder->insn =
        (sim_insn){.run = run, .guard_flip = decoder->guard_flip, .line = parser->next[-1].line};
    sim_bind(decoder, SIM_GUARD, decoder->guard, false);
}

static void begin_statement(sim_decoder *decoder, sim_parser *parser) {
    *decoder = (sim_decoder){
        .parser = parser,
        .guard = sim_constant(parser, SIM_FROM_CONSTANT, SIM_PREDICATE, SIM_ALL_LANES)};
}

void sim_emit_final_exit(sim_parser *parser) {
    sim_decoder decoder;
    begin_statement(&decoder, parser);
    sim_emit(&decoder, NULL);
    decoder.insn->flow = SIM_EXIT;
}

static void take_guard(sim_decoder *decoder) {
    sim_parser *parser = decoder->parser;
    decoder->guarded = true;
    decoder->guard_flip = sim_accept(parser, "!") ? SIM_ALL_LANES : 0;
    decoder->guard = (uint32_t)sim_take_symbol(parser, SIM_IS_REGISTER).value;
    if (parser->registers.items[decoder->guard].width != SIM_PREDICATE)
        sim_refuse(parser, "the guard is not a predicate");
}

static void split_opcode(sim_decoder *decoder, const sim_token *token) {
    decoder->opcode = first_word(token->text, token->length, '.');
    for (uint32_t at = decoder->opcode.length + 1; at < token->length;) {
        sim_token word = first_word(token->text + at, token->length - at, '.');
        sim_type type = sim_type_named(word.text, word.length);
        if (decoder->type_count + decoder->modifier_count == SIM_MAX_MODIFIERS)
            sim_refuse(decoder->parser, "too many modifiers");
        if (type != SIM_NO_TYPE)
            decoder->types[decoder->type_count++] = type;
        else
            decoder->modifiers[decoder->modifier_count++] = word;
        at += word.length + 1;
    }
}

/* Whether the statement has every modifier in `required`, which reads ".a.b". */
static bool has_modifiers(sim_decoder *decoder, const char *required, bool take) {
    while (*required) {
        sim_token word = first_word(required + 1, SIZE_MAX, '.');
        if (take ? !take_word(decoder, word) : find_modifier(decoder, word) < 0)
            return false;
        required += word.length + 1;
    }
    return true;
}

static const sim_form *take_form(sim_decoder *decoder) {
    static pthread_once_t indexed = PTHREAD_ONCE_INIT;
    pthread_once(&indexed, index_forms);
    sim_type type = decoder->type_count ? decoder->types[0] : SIM_NO_TYPE;
    size_t bucket = bucket_of(decoder->opcode);
    for (size_t i = 0; i < form_buckets[bucket].count; i++) {
        const sim_form *form = form_buckets[bucket].items[i].form;
        sim_token opcode = first_word(form->name, SIZE_MAX, '.');
        if ((form->types >> type & 1) && same_word(opcode, decoder->opcode) &&
            has_modifiers(decoder, form->name + opcode.length, false)) {
            has_modifiers(decoder, form->name + opcode.length, true);
            return form;
        }
    }
    sim_refuse(decoder->parser, "unknown instruction");
}

static void take_options(sim_decoder *decoder, uint16_t options) {
    static const struct {
        const char *name;
        uint16_t flag;
    } modifiers[] = {{"ftz", SIM_FTZ},
                     {"sat", SIM_SAT},
                     {"relu", SIM_RELU},
                     {"NaN", SIM_KEEP_NAN},
                     {"satfinite", SIM_SAT_FINITE}};
    for (size_t i = 0; i < SIM_COUNT(modifiers); i++) {
        if ((options & modifiers[i].flag) && sim_take_modifier(decoder, modifiers[i].name))
            decoder->insn->flags |= modifiers[i].flag;
    }
    if (options & SIM_ROUNDS) {
        int rounding = sim_take_choice(decoder, "rn rz rm rp");
        decoder->insn->variant = rounding < 0 ? SIM_NEAREST : (uint8_t)rounding;
        sim_use_host_rounding(decoder);
    }
}

static sim_type letter_type(const sim_decoder *decoder, char letter) {
    sim_type type = decoder->insn->type;
    switch (letter) {
    case 'w':
    case 'W':
        return sim_type_bytes(type) == 4 ? SIM_B64 : SIM_B32;
    case 'u':
    case 'U':
        return SIM_U32;
    case 'p':
    case 'P':
        return SIM_PRED;
    default:
        return type;
    }
}

static void take_operands(sim_decoder *decoder, const char *letters) {
    for (int position = 0; letters[position]; position++) {
        char letter = letters[position];
        if (letter == 'm') {
            decoder->insn->flow = SIM_COLLECTIVE;
            sim_read(decoder, SIM_MEMBERS, SIM_U32);
        } else if (letter == 'Q') {
            if (sim_accept(decoder->parser, "|"))
                sim_write(decoder, position, SIM_PRED);
        } else if (letter <= 'Z') {
            sim_write(decoder, position, letter_type(decoder, letter));
        } else {
            sim_read(decoder, position, letter_type(decoder, letter));
        }
    }
}

void sim_parse_instruction(sim_parser *parser) {
    sim_decoder decoder;
    begin_statement(&decoder, parser);
    if (sim_accept(parser, "@"))
        take_guard(&decoder);
    split_opcode(&decoder, sim_take(parser));
    const sim_form *form = take_form(&decoder);

    sim_emit(&decoder, form->run);
    decoder.insn->type = sim_take_type(&decoder, form->types);
    decoder.insn->variant = form->variant;
    take_options(&decoder, form->options);
    take_operands(&decoder, form->operands);
    if (form->decode)
        form->decode(&decoder);

    if (decoder.modifier_count > 0)
        sim_refuse(parser, "unknown modifier .%.*s", (int)decoder.modifiers[0].length,
                   decoder.modifiers[0].text);
    sim_take_type(&decoder, SIM_UNTYPED);
    sim_expect(parser, ";");
}
