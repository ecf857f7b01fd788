#include "graph/ops/checks.h"

weft_status weft_check_float(const weft_node *node, const weft_type *in, int port, int least,
                             int most) {
    const char *name = node->op->inputs[port].name;
    const weft_type *type = &in[port];
    WEFT_EXPECT(weft_is_float(type->dtype), WEFT_E_SHAPE,
                "input \"%s\" is %s, but must be f32, f16 or bf16", name,
                weft_name_type(type).text);
    WEFT_EXPECT(type->rank >= least && type->rank <= most, WEFT_E_SHAPE,
                "input \"%s\" is %s, but must have %s%d axes", name, weft_name_type(type).text,
                least == most ? "" : "at least ", least);
    return WEFT_OK;
}

weft_status weft_check_index(const weft_node *node, const weft_type *in, int port) {
    WEFT_EXPECT(in[port].dtype == WEFT_I32 || in[port].dtype == WEFT_I64, WEFT_E_SHAPE,
                "input \"%s\" is %s, but must be i32 or i64", node->op->inputs[port].name,
                weft_name_type(&in[port]).text);
    return WEFT_OK;
}

weft_status weft_check_type(const weft_node *node, const weft_type *in, int port, weft_type due) {
    const weft_type *type = &in[port];
    WEFT_EXPECT(!type->dtype || (type->dtype == due.dtype && weft_same_shape(type, &due)),
                WEFT_E_SHAPE, "input \"%s\" is %s, but must be %s", node->op->inputs[port].name,
                weft_name_type(type).text, weft_name_type(&due).text);
    return WEFT_OK;
}

weft_status weft_check_axis(const weft_type *type, int64_t axis) {
    WEFT_EXPECT(axis >= -type->rank && axis < type->rank, WEFT_E_SHAPE,
                "attribute \"axis\" is %lld, and %s has no such axis", (long long)axis,
                weft_name_type(type).text);
    return WEFT_OK;
}
