#include "graph/derivative.h"

#include <math.h>

enum { NONE = -1 };

static int times(weft_expr *expr, int a, int b) {
    return weft_expr_binary(expr, WEFT_TERM_MUL, a, b);
}

static int one_minus(weft_expr *expr, int a) {
    return weft_expr_binary(expr, WEFT_TERM_SUB, weft_expr_constant(expr, 1), a);
}

static int through_choice(weft_expr *expr, weft_term term, bool second, int seed) {
    int takes_second = term.kind == WEFT_TERM_MIN
                           ? weft_expr_binary(expr, WEFT_TERM_LESS, term.b, term.a)
                           : weft_expr_binary(expr, WEFT_TERM_LESS, term.a, term.b);
    return times(expr, seed, second ? takes_second : one_minus(expr, takes_second));
}

/* A scaled mask or lse holds -inf, whose seed is 0. That must not make the scale's gradient NaN. */
static int through_product(weft_expr *expr, weft_term term, bool second, int seed) {
    int other = second ? term.a : term.b, part = times(expr, seed, other);
    bool of_operands = expr->terms[term.a].kind == WEFT_TERM_INPUT &&
                       expr->terms[term.b].kind == WEFT_TERM_INPUT && term.a != term.b;
    return of_operands ? weft_expr_binary(expr, WEFT_TERM_MASK, part, other) : part;
}

static int erf_slope(weft_expr *expr, int a) {
    int bell = weft_expr_unary(expr, WEFT_TERM_EXP, weft_expr_scale(expr, times(expr, a, a), -1));
    return weft_expr_scale(expr, bell, M_2_SQRTPI);
}

/* What the term `at`, whose own gradient is `seed`, gives to its first or second argument. */
static int through(weft_expr *expr, int at, bool second, int seed) {
    weft_term term = expr->terms[at];
    switch (term.kind) {
    case WEFT_TERM_SUB:
        return second ? weft_expr_scale(expr, seed, -1) : seed;
    case WEFT_TERM_MUL:
        return through_product(expr, term, second, seed);
    case WEFT_TERM_RATIO: {
        int quotient = weft_expr_binary(expr, WEFT_TERM_RATIO, seed, term.b);
        return second ? weft_expr_scale(expr, times(expr, quotient, at), -1) : quotient;
    }
    case WEFT_TERM_LESS:
        return NONE;
    case WEFT_TERM_MASK:
        return second ? NONE : weft_expr_binary(expr, WEFT_TERM_MASK, seed, term.b);
    case WEFT_TERM_MIN:
    case WEFT_TERM_MAX:
        return through_choice(expr, term, second, seed);
    case WEFT_TERM_SIGMOID:
        return times(expr, seed, times(expr, at, one_minus(expr, at)));
    case WEFT_TERM_EXP:
        return times(expr, seed, at);
    case WEFT_TERM_LOG:
        return weft_expr_binary(expr, WEFT_TERM_RATIO, seed, term.a);
    case WEFT_TERM_ERF:
        return times(expr, seed, erf_slope(expr, term.a));
    default: /* A sum or a rounding. */
        return seed;
    }
}

int weft_expr_derive(weft_expr *expr, int result, int variable, int seed) {
    bool varies[WEFT_MAX_TERMS] = {0};
    int gradients[WEFT_MAX_TERMS];
    for (int at = 0; at < WEFT_MAX_TERMS; at++) {
        weft_term term = expr->terms[at];
        int arity = weft_term_arity(&term);
        varies[at] =
            at == variable || (arity > 0 && varies[term.a]) || (arity > 1 && varies[term.b]);
        gradients[at] = at == result ? seed : NONE;
    }
    for (int at = result; at > variable; at--) {
        weft_term term = expr->terms[at];
        for (int side = 0; side < weft_term_arity(&term) && gradients[at] != NONE; side++) {
            int argument = side ? term.b : term.a;
            int part = varies[argument] ? through(expr, at, side, gradients[at]) : NONE;
            if (part != NONE && gradients[argument] != NONE)
                part = weft_expr_binary(expr, WEFT_TERM_ADD, gradients[argument], part);
            if (part != NONE)
                gradients[argument] = part;
        }
    }
    return gradients[variable] == NONE ? weft_expr_constant(expr, 0) : gradients[variable];
}
