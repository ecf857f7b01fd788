/* The named tensors that go into a run or come out of it. */
#ifndef WEFT_TESTS_TENSOR_LIST_H
#define WEFT_TESTS_TENSOR_LIST_H

#include <weft/tensor.h>

enum { SKETCH_TENSORS = 48 };

typedef struct tensor_list {
    weft_tensor items[SKETCH_TENSORS];
    size_t count;
} tensor_list;

/* If no tensor has the name, the first gives null and the second fails the test. */
const DLTensor *tensor_list_find(const tensor_list *list, const char *name);
const DLTensor *tensor_list_get(const tensor_list *list, const char *name);

/* Each of `got` must have the bytes of the tensor of that name in `expected`. */
void assert_outputs_identical(const tensor_list *got, const tensor_list *expected);

#endif
