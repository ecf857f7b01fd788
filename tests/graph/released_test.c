/* Users' graphs and programs name operators, ports and attributes, and rely on their defaults. So
 * tests/fixtures/operators.txt lists them all, and its lines are never changed or removed. */
#include "base/text.h"
#include "graph/op.h"
#include "tests/support/testing.h"

#include <string.h>

static const weft_op *const operators[] = {
#define WEFT_OP(name) &weft_op_##name,
#include "generated/op_list.h"
#undef WEFT_OP
};

static void list_attribute(weft_text *list, const char *op, const weft_attr_info *attr) {
    static const char *const kinds[] = {
        [WEFT_ATTR_INT] = "integer",   [WEFT_ATTR_FLAG] = "flag",   [WEFT_ATTR_FLOAT] = "number",
        [WEFT_ATTR_CHOICE] = "choice", [WEFT_ATTR_DTYPE] = "dtype", [WEFT_ATTR_INTS] = "integers",
        [WEFT_ATTR_SHAPE] = "shape",   [WEFT_ATTR_EXPR] = "formula"};
    const char *fallback = attr->required  ? "required"
                           : attr->derived ? "derived"
                           : attr->choices ? attr->choices[(int)attr->fallback]
                                           : text_of("%g", attr->fallback);
    weft_text_printf(list, "%s %s %s (%s)\n", op, kinds[attr->kind], attr->name, fallback);
    for (const char *const *choice = attr->choices; choice && *choice; choice++)
        weft_text_printf(list, "%s %s may be %s\n", op, attr->name, *choice);
}

static void list_operator(weft_text *list, const weft_op *op) {
    for (const weft_port_info *in = op->inputs; in < op->inputs + WEFT_MAX_INPUTS; in++)
        if (in->name && !in->internal)
            weft_text_printf(list, "%s input %s%s\n", op->name, in->name,
                             in->optional ? " (optional)" : "");
    for (const weft_port_info *out = op->outputs; out < op->outputs + WEFT_MAX_OUTPUTS; out++)
        if (out->name && !out->internal)
            weft_text_printf(list, "%s output %s%s\n", op->name, out->name,
                             out == op->outputs ? " (first)" : "");
    for (const weft_attr_info *attr = op->attrs; attr < op->attrs + WEFT_MAX_ATTRS; attr++)
        if (attr->name && !attr->internal)
            list_attribute(list, op->name, attr);
}

static void assert_lines_within(const char *some, const char *all, const char *complaint) {
    all = text_of("\n%s", all);
    size_t absent = 0;
    for (int length; (length = (int)strcspn(some, "\n")); some += length + 1)
        if (!strstr(all, text_of("\n%.*s\n", length, some))) {
            print_error("%.*s\n", length, some);
            absent++;
        }
    if (absent)
        fail_at(__FILE__, __LINE__, "the lines above %s", complaint);
}

static void operators_only_grow(void **state) {
    (void)state;
    weft_text list = {0};
    for (size_t i = 0; i < WEFT_COUNT(operators); i++)
        if (!operators[i]->internal)
            list_operator(&list, operators[i]);
    const char *released = read_whole(source_path("tests/fixtures/operators.txt"));
    assert_lines_within(released, list.items, "were released, and must still hold");
    assert_lines_within(list.items, released, "are new: add them to tests/fixtures/operators.txt");
    weft_text_release(&list);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(operators_only_grow)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
