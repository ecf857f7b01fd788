#include "graph/ops/adamw.h"

#include "graph/ops/checks.h"

#include <math.h>

enum { BETA1, BETA2, EPS, WEIGHT_DECAY, CLIP_NORM, DTYPE };
enum { RATE, UNBIAS1, UNBIAS2, GRADIENT_SCALE, SCHEDULE_LENGTH };

static weft_status infer(const weft_node *node, const weft_type *in, weft_type *out) {
    for (int attr = BETA1; attr <= CLIP_NORM; attr++) {
        double value = node->attrs[attr].real;
        WEFT_EXPECT(value >= 0 && (attr > BETA2 || value < 1), WEFT_E_RANGE,
                    "attribute \"%s\" cannot be %g", node->op->attrs[attr].name, value);
    }
    WEFT_RETURN_IF(weft_check_float(node, in, WEFT_ADAMW_GRADIENT, 1, WEFT_MAX_RANK - 1));
    weft_dtype dtype = (weft_dtype)node->attrs[DTYPE].integer;
    WEFT_EXPECT(weft_is_float(dtype), WEFT_E_INVALID, "attribute \"dtype\" must be a float");
    weft_placement placement = in[WEFT_ADAMW_STATE].placement;
    WEFT_EXPECT(placement.spread == WEFT_REPLICATED || placement.axis == 1, WEFT_E_UNSUPPORTED,
                "the \"split_axis\" of its state must be 1");
    weft_type gradient = in[WEFT_ADAMW_GRADIENT];
    out[WEFT_ADAMW_NEXT] = (weft_type){WEFT_F32, gradient.rank + 1, {3}};
    for (int axis = 0; axis < gradient.rank; axis++)
        out[WEFT_ADAMW_NEXT].dims[axis + 1] = gradient.dims[axis];
    out[WEFT_ADAMW_WEIGHTS] = gradient;
    out[WEFT_ADAMW_WEIGHTS].dtype = dtype;
    gradient.dtype = WEFT_F32;
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_ADAMW_GRADIENT, gradient));
    WEFT_RETURN_IF(weft_check_type(node, in, WEFT_ADAMW_STATE, out[WEFT_ADAMW_NEXT]));
    WEFT_RETURN_IF(
        weft_check_type(node, in, WEFT_ADAMW_SCHEDULE, weft_vector(WEFT_F32, SCHEDULE_LENGTH)));
    return weft_check_type(node, in, WEFT_ADAMW_SQUARED_NORM, (weft_type){WEFT_F32});
}

static void shard(weft_sharding *sharding) {
    weft_placement placement = sharding->in[WEFT_ADAMW_STATE].placement;
    sharding->want[WEFT_ADAMW_STATE] = sharding->result[WEFT_ADAMW_NEXT] = placement;
    placement.axis = 0;
    sharding->want[WEFT_ADAMW_GRADIENT] = sharding->result[WEFT_ADAMW_WEIGHTS] = placement;
}

weft_adamw weft_call_adamw(const weft_call *call) {
    const weft_attr *attrs = call->node->attrs;
    return (weft_adamw){.count = weft_elements(&call->in[WEFT_ADAMW_GRADIENT]),
                        .beta1 = attrs[BETA1].real,
                        .beta2 = attrs[BETA2].real,
                        .eps = attrs[EPS].real,
                        .weight_decay = attrs[WEIGHT_DECAY].real,
                        .clip_norm = attrs[CLIP_NORM].real > 0 ? attrs[CLIP_NORM].real : INFINITY,
                        .weights_dtype = call->out[WEFT_ADAMW_WEIGHTS].dtype};
}

static weft_cost cost(const weft_call *call, const void *const *in) {
    (void)in;
    return (weft_cost){16 * weft_elements(&call->in[WEFT_ADAMW_GRADIENT]), weft_call_bytes(call)};
}

static weft_status reference(const weft_call *call, const weft_buffers *buffers) {
    weft_adamw job = weft_call_adamw(call);
    double schedule[SCHEDULE_LENGTH];
    for (int i = 0; i < SCHEDULE_LENGTH; i++)
        schedule[i] = weft_load(WEFT_F32, buffers->in[WEFT_ADAMW_SCHEDULE], i);
    double norm = sqrt(weft_load(WEFT_F32, buffers->in[WEFT_ADAMW_SQUARED_NORM], 0)) *
                  schedule[GRADIENT_SCALE];
    double scale = schedule[GRADIENT_SCALE] * fmin(1, job.clip_norm / (norm + WEFT_CLIP_EPS));
    float *weights = buffers->out[WEFT_ADAMW_NEXT];
    for (int64_t i = 0; i < job.count && isfinite(norm); i++) {
        float *mean = weights + job.count + i, *square = mean + job.count;
        double g = scale * weft_load(WEFT_F32, buffers->in[WEFT_ADAMW_GRADIENT], i);
        double m = job.beta1 * *mean + (1 - job.beta1) * g;
        double v = job.beta2 * *square + (1 - job.beta2) * g * g;
        double change = m * schedule[UNBIAS1] / (sqrt(v * schedule[UNBIAS2]) + job.eps);
        weights[i] -= (float)(schedule[RATE] * (job.weight_decay * weights[i] + change));
        *mean = (float)m;
        *square = (float)v;
    }
    if (job.weights_dtype)
        weft_convert(job.weights_dtype, buffers->out[WEFT_ADAMW_WEIGHTS], WEFT_F32, weights, 1,
                     job.count);
    return WEFT_OK;
}

#define REAL(label, value) {.name = (label), .kind = WEFT_ATTR_FLOAT, .fallback = (value)}

const weft_op weft_op_adamw = {
    .name = "adamw",
    .inputs = {{.name = "state"},
               {.name = "gradient"},
               {.name = "schedule"},
               {.name = "squared_norm"}},
    .outputs = {{.name = "y"}, {.name = "weights"}},
    .attrs = {[BETA1] = REAL("beta1", 0.9),
              [BETA2] = REAL("beta2", 0.999),
              [EPS] = REAL("eps", 1e-8),
              [WEIGHT_DECAY] = REAL("weight_decay", 0),
              [CLIP_NORM] = REAL("clip_norm", 0),
              [DTYPE] = {.name = "dtype", .kind = WEFT_ATTR_DTYPE, .fallback = WEFT_F32}},
    .updates_state = true,
    .infer = infer,
    .shard = shard,
    .cost = cost,
    .reference = reference,
};
