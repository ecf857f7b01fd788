/* Scalar formulas: what elementwise kernels and generated epilogues compute, in f32. */
#ifndef WEFT_GRAPH_EXPR_H
#define WEFT_GRAPH_EXPR_H

#include "base/text.h"

enum { WEFT_MAX_TERMS = 48 };

typedef enum weft_term_kind {
    WEFT_TERM_INPUT,    /* Operand number `a`. */
    WEFT_TERM_CONSTANT, /* Finite, even as an f32. */
    WEFT_TERM_ADD,
    WEFT_TERM_SUB,
    WEFT_TERM_MUL,
    WEFT_TERM_RATIO, /* a / b, or 0 where b is 0. */
    WEFT_TERM_LESS,  /* 1 where a < b, else 0. */
    WEFT_TERM_MASK,  /* 0 where b is -inf, whatever a is; else a. */
    WEFT_TERM_MIN,   /* These two give a where a is NaN. */
    WEFT_TERM_MAX,
    WEFT_TERM_SIGMOID,
    WEFT_TERM_EXP, /* For a below 88. */
    WEFT_TERM_LOG, /* For a positive normal a. */
    WEFT_TERM_ERF,
    WEFT_TERM_ROUND_F16, /* a, rounded to nearest even in that type and widened again. */
    WEFT_TERM_ROUND_BF16,
} weft_term_kind;

/* `a` and `b` are earlier terms. No byte is padding, so formulas can be hashed and compared. */
typedef struct weft_term {
    int32_t kind; /* A weft_term_kind. */
    int16_t a, b;
    double constant;
} weft_term;

/* The result is the last term. Terms past `count` are zero. */
typedef struct weft_expr {
    int32_t count;
    int32_t overflowed; /* Set when a term did not fit; such a formula never reaches a kernel. */
    weft_term terms[WEFT_MAX_TERMS];
} weft_expr;

/* Each appends a term and returns its index. */
int weft_expr_input(weft_expr *expr, int operand);
int weft_expr_constant(weft_expr *expr, double value);
int weft_expr_unary(weft_expr *expr, weft_term_kind kind, int a);
int weft_expr_binary(weft_expr *expr, weft_term_kind kind, int a, int b);

/* a times a constant. */
int weft_expr_scale(weft_expr *expr, int a, double factor);

/* How many of `a` and `b` are terms. */
int weft_term_arity(const weft_term *term);

/* Appends a term, not an input, of a formula whose term i is `moved[i]` here. */
int weft_expr_copy_term(weft_expr *expr, const weft_term *term, const int *moved);

/* Appends `other` with its operands replaced by the terms `operands`; returns its result. */
int weft_expr_inline(weft_expr *expr, const weft_expr *other, const int *operands);

/* Makes `result` the last term, if it is not. */
void weft_expr_finish(weft_expr *expr, int result);

double weft_expr_evaluate(const weft_expr *expr, const double *operands);
void weft_expr_print(const weft_expr *expr, weft_text *text);

#endif
