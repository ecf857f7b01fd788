/* A small layer with gradients, which has transfers of every kind, and exact comparisons. */
#ifndef WEFT_TESTS_DEVICES_LAYER_H
#define WEFT_TESTS_DEVICES_LAYER_H

#include "tests/support/sketch.h"

/* The inputs are x and the seed grad.y; the outputs y, grad.x, grad.wq, grad.wk and grad.wo. */
extern const char layer_sketch[];

/* Each of `got` must have the bytes of the tensor of that name in `expected`. */
void assert_same_bits(const tensor_list *got, const tensor_list *expected);

#endif
