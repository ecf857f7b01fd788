#include "tests/cuda/job.h"

#include "base/dtype.h"
#include "graph/type.h"

#include <math.h>
#include <string.h>

static weft_tensor tensor_of(const char *name, weft_dtype dtype, int64_t *shape, int rank) {
    DLTensor tensor = {
        .device = {kDLCPU, 0}, .ndim = rank, .dtype = weft_dtype_to_dlpack(dtype), .shape = shape};
    return (weft_tensor){name, tensor};
}

/* `sequence` stands for axis 1 in the graph, unless it is 0. */
static weft_arg add_input(job *self, const char *port, weft_type type, int64_t sequence) {
    int64_t *shape = self->shapes[self->input_count];
    memcpy(shape, type.dims, sizeof self->shapes[0]);
    self->inputs[self->input_count++] = tensor_of(port, type.dtype, shape, type.rank);
    if (sequence)
        type.dims[1] = sequence;
    weft_value value = weft_graph_input(self->graph, port, type.dtype, type.dims, type.rank);
    return (weft_arg)WEFT_IN(port, value);
}

static void add_output(job *self, weft_value value, weft_type type) {
    int64_t *shape = self->shapes[JOB_MAX_TENSORS];
    memcpy(shape, type.dims, sizeof self->shapes[0]);
    self->output = tensor_of("result", type.dtype, shape, type.rank);
    weft_graph_output(self->graph, "result", value);
}

static weft_type matrix(weft_dtype dtype, int64_t rows, int64_t columns) {
    return (weft_type){.dtype = dtype, .rank = 2, .dims = {rows, columns}};
}

static weft_type heads(const job_shape *shape, int64_t tokens, int64_t count, int64_t width) {
    return (weft_type){.dtype = shape->dtype, .rank = 4, .dims = {1, tokens, count, width}};
}

static weft_type keys(const job_shape *shape, int64_t width) {
    weft_type cache = {
        .dtype = shape->dtype,
        .rank = 4,
        .dims = {shape->keys / JOB_PAGE_SIZE, shape->kv_heads, JOB_PAGE_SIZE, width}};
    return shape->paged ? cache : heads(shape, shape->keys, shape->kv_heads, width);
}

static void build_linear(job *self, const job_shape *shape) {
    weft_arg x = add_input(self, "x", matrix(shape->dtype, shape->rows, shape->depth), 0);
    weft_arg w = add_input(self, "w", matrix(shape->dtype, shape->features, shape->depth), 0);
    add_output(self, WEFT_APPLY(self->graph, "linear", x, w),
               matrix(shape->dtype, shape->rows, shape->features));
}

static void build_attention(job *self, const job_shape *shape) {
    bool shardable = !shape->paged && shape->queries == shape->keys;
    int64_t sequence = shardable ? weft_graph_dim(self->graph, "S", true) : 0;
    int64_t window[] = {shape->window ? shape->window : -1, -1};
    weft_arg args[8] = {{.name = "window", .kind = WEFT_ARG_INTS, .integer = 2, .list = window}};
    size_t count = 1;
    args[count++] = add_input(
        self, "q", heads(shape, shape->queries, shape->heads, shape->key_width), sequence);
    args[count++] = add_input(self, "k", keys(shape, shape->key_width), sequence);
    args[count++] = add_input(self, "v", keys(shape, shape->value_width), sequence);
    if (shape->masked)
        args[count++] = add_input(self, "key_mask", matrix(WEFT_BOOL, 1, shape->keys), sequence);
    if (shape->paged) {
        int64_t pages = shape->keys / JOB_PAGE_SIZE;
        args[count++] = add_input(self, "page_table", matrix(WEFT_I32, 1, pages), 0);
        args[count++] = add_input(self, "positions", matrix(WEFT_I32, 1, shape->queries), 0);
    } else {
        args[count++] = (weft_arg)WEFT_FLAG("causal", shape->causal);
    }
    const char *op = shape->paged ? "paged_attention" : "attention";
    add_output(self, weft_graph_apply(self->graph, op, args, count),
               heads(shape, shape->queries, shape->heads, shape->value_width));
}

job *job_create(const job_shape *shape) {
    job *self = calloc(1, sizeof *self);
    require(self);
    assert_ok(weft_graph_create(&self->graph));
    if (shape->rows)
        build_linear(self, shape);
    else
        build_attention(self, shape);
    assert_ok(weft_graph_check(self->graph));
    return self;
}

void job_destroy(job *self) {
    weft_plan_destroy(self->plan);
    weft_context_destroy(self->context);
    weft_graph_destroy(self->graph);
    for (size_t i = 0; i < self->input_count; i++)
        free(self->inputs[i].tensor.data);
    free(self->output.tensor.data);
    free(self);
}

static weft_type allocate(DLTensor *tensor) {
    weft_type type;
    assert_ok(weft_type_of_tensor(tensor, &type));
    tensor->data = weft_zeroed((size_t)weft_type_bytes(&type), 1);
    require(tensor->data);
    return type;
}

/* Pages come in reverse order, and the queries stand at the end of the cache. */
static void fill_inputs(job *self) {
    unsigned short seed[3] = {1, 2, 3};
    int64_t positions = 0;
    for (size_t k = 0; k < self->input_count; k++) {
        weft_tensor *input = &self->inputs[k];
        weft_type type = allocate(&input->tensor);
        int64_t count = weft_elements(&type);
        bool is_table = strcmp(input->name, "page_table") == 0;
        if (is_table)
            positions = count * JOB_PAGE_SIZE;
        for (int64_t i = 0; i < count; i++) {
            double value = 4 * erand48(seed) - 2;
            if (type.dtype == WEFT_BOOL)
                value = value > -1;
            else if (type.dtype == WEFT_I32)
                value = (double)(is_table ? count - 1 - i : positions - count + i);
            weft_store(type.dtype, input->tensor.data, i, value);
        }
    }
}

weft_status job_compile(job *self, weft_context_options options) {
    fill_inputs(self);
    (void)allocate(&self->output.tensor);
    options.size = sizeof options;
    options.device = options.device ? options.device : "cuda";
    options.strict = true;
    WEFT_RETURN_IF(weft_context_create(&options, &self->context));
    weft_compile_options sizes = {
        .size = sizeof sizes, .inputs = self->inputs, .input_count = self->input_count};
    return weft_compile(self->context, self->graph, &sizes, &self->plan);
}

weft_status job_run(job *self) {
    return weft_plan_run(self->plan, self->inputs, self->input_count, &self->output, 1);
}

job *job_done(const job_shape *shape) {
    job *self = job_create(shape);
    assert_ok(job_compile(self, (weft_context_options){0}));
    assert_ok(job_run(self));
    return self;
}

void job_check(const job *self, const job_shape *shape) {
    job *oracle = job_create(shape);
    assert_ok(job_compile(oracle, (weft_context_options){.device = "reference"}));
    assert_ok(job_run(oracle));
    int64_t count =
        (int64_t)(weft_tensor_bytes(&self->output.tensor) / weft_dtype_size(shape->dtype));
    double largest = 0;
    double worst = 0;
    for (int64_t i = 0; i < count; i++) {
        double wanted = weft_load(shape->dtype, oracle->output.tensor.data, i);
        double error = fabs(weft_load(shape->dtype, self->output.tensor.data, i) - wanted);
        largest = fmax(largest, fabs(wanted));
        worst = isnan(error) ? INFINITY : fmax(worst, error);
    }
    job_destroy(oracle);
    double tolerance = shape->dtype == WEFT_F32 ? 1e-5 : shape->dtype == WEFT_F16 ? 2e-3 : 1.6e-2;
    if (!(largest > 0 && worst <= tolerance * largest))
        fail_at(__FILE__, __LINE__, "an error of %g among values up to %g", worst, largest);
}

const gpusim_api *simulator_or_skip(void) {
    const gpusim_api *simulator = gpusim_open();
    if (!simulator)
        skip();
    require(simulator);
    simulator->recover();
    return simulator;
}
