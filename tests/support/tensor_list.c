#include "tests/support/tensor_list.h"

#include "tests/support/testing.h"

#include <string.h>

const DLTensor *tensor_list_find(const tensor_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i].name, name) == 0)
            return &list->items[i].tensor;
    return NULL;
}

const DLTensor *tensor_list_get(const tensor_list *list, const char *name) {
    const DLTensor *found = tensor_list_find(list, name);
    if (!found)
        fail_at(__FILE__, __LINE__, "there is no tensor %s", name);
    return found;
}

void assert_outputs_identical(const tensor_list *got, const tensor_list *expected) {
    require(got->count > 0);
    for (const weft_tensor *ours = got->items; ours < got->items + got->count; ours++) {
        const DLTensor *due = tensor_list_get(expected, ours->name);
        assert_int_equal(weft_tensor_bytes(&ours->tensor), weft_tensor_bytes(due));
        if (memcmp(ours->tensor.data, due->data, weft_tensor_bytes(due)) != 0)
            fail_at(__FILE__, __LINE__, "%s has other bits", ours->name);
    }
}
