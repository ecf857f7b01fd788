#include "graph/expr.h"

#include "base/dtype.h"

#include <math.h>

static const struct {
    const char *name;
    int arity;
} kinds[] = {
    [WEFT_TERM_INPUT] = {"input", 0},     [WEFT_TERM_CONSTANT] = {"constant", 0},
    [WEFT_TERM_ADD] = {"add", 2},         [WEFT_TERM_SUB] = {"sub", 2},
    [WEFT_TERM_MUL] = {"mul", 2},         [WEFT_TERM_RATIO] = {"ratio", 2},
    [WEFT_TERM_LESS] = {"less", 2},       [WEFT_TERM_MASK] = {"mask", 2},
    [WEFT_TERM_MIN] = {"min", 2},         [WEFT_TERM_MAX] = {"max", 2},
    [WEFT_TERM_SIGMOID] = {"sigmoid", 1}, [WEFT_TERM_EXP] = {"exp", 1},
    [WEFT_TERM_ERF] = {"erf", 1},         [WEFT_TERM_ROUND_F16] = {"f16", 1},
    [WEFT_TERM_ROUND_BF16] = {"bf16", 1}, [WEFT_TERM_LOG] = {"log", 1},
};

static int append(weft_expr *expr, weft_term_kind kind, int a, int b, double constant) {
    if (expr->count == WEFT_MAX_TERMS) {
        expr->overflowed = 1;
        return 0;
    }
    expr->terms[expr->count] = (weft_term){(int32_t)kind, (int16_t)a, (int16_t)b, constant};
    return expr->count++;
}

int weft_expr_input(weft_expr *expr, int operand) {
    for (int i = 0; i < expr->count; i++)
        if (expr->terms[i].kind == WEFT_TERM_INPUT && expr->terms[i].a == operand)
            return i;
    return append(expr, WEFT_TERM_INPUT, operand, 0, 0);
}

int weft_expr_constant(weft_expr *expr, double value) {
    return append(expr, WEFT_TERM_CONSTANT, 0, 0, value);
}

int weft_expr_unary(weft_expr *expr, weft_term_kind kind, int a) {
    return append(expr, kind, a, 0, 0);
}

int weft_expr_binary(weft_expr *expr, weft_term_kind kind, int a, int b) {
    return append(expr, kind, a, b, 0);
}

int weft_expr_scale(weft_expr *expr, int a, double factor) {
    return weft_expr_binary(expr, WEFT_TERM_MUL, a, weft_expr_constant(expr, factor));
}

int weft_term_arity(const weft_term *term) {
    return kinds[term->kind].arity;
}

int weft_expr_copy_term(weft_expr *expr, const weft_term *term, const int *moved) {
    int arity = weft_term_arity(term);
    return append(expr, (weft_term_kind)term->kind, arity > 0 ? moved[term->a] : 0,
                  arity > 1 ? moved[term->b] : 0, term->constant);
}

int weft_expr_inline(weft_expr *expr, const weft_expr *other, const int *operands) {
    int moved[WEFT_MAX_TERMS] = {0}, last = 0;
    for (int i = 0; i < other->count; i++) {
        const weft_term *term = &other->terms[i];
        last = term->kind == WEFT_TERM_INPUT ? operands[term->a]
                                             : weft_expr_copy_term(expr, term, moved);
        moved[i] = last;
    }
    return last;
}

void weft_expr_finish(weft_expr *expr, int result) {
    if (result != expr->count - 1)
        weft_expr_scale(expr, result, 1);
}

static double apply(weft_term_kind kind, double a, double b) {
    switch (kind) {
    case WEFT_TERM_ADD:
        return a + b;
    case WEFT_TERM_SUB:
        return a - b;
    case WEFT_TERM_MUL:
        return a * b;
    case WEFT_TERM_RATIO:
        return b == 0 ? 0 : a / b;
    case WEFT_TERM_LESS:
        return a < b;
    case WEFT_TERM_MASK:
        return b == -INFINITY ? 0 : a;
    case WEFT_TERM_MIN:
        return b < a ? b : a;
    case WEFT_TERM_MAX:
        return b > a ? b : a;
    case WEFT_TERM_SIGMOID:
        return 1 / (1 + exp(-a));
    case WEFT_TERM_EXP:
        return exp(a);
    case WEFT_TERM_LOG:
        return log(a);
    case WEFT_TERM_ERF:
        return erf(a);
    default:
        return weft_round_to(kind == WEFT_TERM_ROUND_F16 ? WEFT_F16 : WEFT_BF16, a);
    }
}

double weft_expr_evaluate(const weft_expr *expr, const double *operands) {
    double values[WEFT_MAX_TERMS] = {0}, last = 0;
    for (int i = 0; i < expr->count; i++) {
        const weft_term *term = &expr->terms[i];
        last = term->kind == WEFT_TERM_INPUT ? operands[term->a]
               : term->kind == WEFT_TERM_CONSTANT
                   ? term->constant
                   : apply((weft_term_kind)term->kind, values[term->a], values[term->b]);
        values[i] = last;
    }
    return last;
}

void weft_expr_print(const weft_expr *expr, weft_text *text) {
    for (int i = 0; i < expr->count; i++) {
        const weft_term *term = &expr->terms[i];
        weft_text_printf(text, "%st%d=", i ? " " : "", i);
        if (term->kind == WEFT_TERM_INPUT)
            weft_text_printf(text, "$%d", term->a);
        else if (term->kind == WEFT_TERM_CONSTANT)
            weft_text_printf(text, "%.9g", term->constant);
        else if (kinds[term->kind].arity == 1)
            weft_text_printf(text, "%s(t%d)", kinds[term->kind].name, term->a);
        else
            weft_text_printf(text, "%s(t%d,t%d)", kinds[term->kind].name, term->a, term->b);
    }
}
