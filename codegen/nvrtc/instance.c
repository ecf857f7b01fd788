#include "codegen/nvrtc/instance.h"

#include <assert.h>
#include <string.h>

static_assert(sizeof(weft_cuda_fault) == sizeof(weft_fault), "kernels write a weft_fault");
static_assert((int)WEFT_CUDA_STALLED == (int)WEFT_FAULT_STALLED, "the executor explains a stall");

enum { WAVES_BESIDE_TRANSFERS = 8 };

void weft_instance_int(weft_instance *instance, const char *name, int64_t value) {
    weft_text_printf(&instance->config, "    static constexpr int %s = %lld;\n", name,
                     (long long)value);
}

void weft_instance_type(weft_instance *instance, const char *name, weft_dtype dtype) {
    weft_text_printf(&instance->config, "    using %s = %s;\n", name, weft_dtype_name(dtype));
}

static void print_term(weft_text *out, const weft_term *term) {
    static const struct {
        const char *name;
        bool binary;
    } functions[] = {
        [WEFT_TERM_ADD] = {"add", true},
        [WEFT_TERM_SUB] = {"sub", true},
        [WEFT_TERM_MUL] = {"mul", true},
        [WEFT_TERM_RATIO] = {"ratio", true},
        [WEFT_TERM_LESS] = {"less", true},
        [WEFT_TERM_MASK] = {"mask", true},
        [WEFT_TERM_MIN] = {"min", true},
        [WEFT_TERM_MAX] = {"max", true},
        [WEFT_TERM_SIGMOID] = {"sigmoid", false},
        [WEFT_TERM_EXP] = {"exp", false},
        [WEFT_TERM_LOG] = {"log", false},
        [WEFT_TERM_ERF] = {"erf", false},
        [WEFT_TERM_ROUND_F16] = {"round<f16>", false},
        [WEFT_TERM_ROUND_BF16] = {"round<bf16>", false},
    };
    assert(term->kind >= 0 && (size_t)term->kind < WEFT_COUNT(functions));
    if (term->kind == WEFT_TERM_INPUT)
        weft_text_printf(out, "operands[%d]", term->a);
    else if (term->kind == WEFT_TERM_CONSTANT)
        weft_text_printf(out, "%af", (double)(float)term->constant);
    else if (functions[term->kind].binary)
        weft_text_printf(out, "term::%s(t%d, t%d)", functions[term->kind].name, term->a, term->b);
    else
        weft_text_printf(out, "term::%s(t%d)", functions[term->kind].name, term->a);
}

void weft_instance_formula(weft_instance *instance, const weft_expr *expr,
                           const weft_instance_operand *operands, int count) {
    weft_text *out = &instance->config;
    weft_text_printf(out, "    template <int count> using Operands = OperandRuns<count");
    for (int i = 0; i < count; i++)
        weft_text_printf(out, ", Operand<%s, %d, %d, %s>", weft_dtype_name(operands[i].dtype),
                         operands[i].step, operands[i].phase,
                         operands[i].coherent ? "true" : "false");
    weft_text_printf(out, ">;\n    static DEVICE float formula(const float *operands) {\n");
    for (int i = 0; i < expr->count; i++) {
        weft_text_printf(out, "        const float t%d = ", i);
        print_term(out, &expr->terms[i]);
        weft_text_printf(out, ";\n");
    }
    weft_text_printf(out, "        return t%d;\n    }\n", expr->count - 1);
}

void weft_instance_point(weft_instance *instance, void *field, int slot, int64_t offset) {
    ptrdiff_t at = (const char *)field - (const char *)instance->args;
    assert(at >= 0 && (size_t)at + sizeof offset <= instance->args_size);
    assert(instance->pointer_count < WEFT_COUNT(instance->pointers));
    memcpy(field, &offset, sizeof offset);
    instance->pointers[instance->pointer_count++] = (weft_pointer){(uint16_t)at, (uint16_t)slot};
}

static int bounded(weft_instance *instance, int64_t size, int limit, const char *what) {
    if (size <= limit)
        return (int)size;
    if (!instance->refusal)
        instance->refusal = WEFT_FAIL(WEFT_E_UNSUPPORTED, "%s is %lld; on CUDA the limit is %d",
                                      what, (long long)size, limit);
    return limit;
}

int weft_instance_size(weft_instance *instance, int64_t size, const char *what) {
    return bounded(instance, size, 1 << 30, what);
}

bool weft_nvrtc_has_wgmma(const weft_target *target) {
    return target->candidate < WEFT_PORTABLE && strcmp(target->arch, "sm_90a") == 0 &&
           target->shared_bytes >= WEFT_CUDA_HOPPER_BYTES;
}

void weft_instance_persist(weft_instance *instance, const char *kernel) {
    instance->kernel = kernel;
    instance->persists = true;
    instance->threads = WEFT_CUDA_HOPPER_THREADS;
    instance->shared_bytes = WEFT_CUDA_HOPPER_BYTES;
    instance->resident = 1;
}

void weft_instance_map(weft_instance *instance, int index, int slot, int64_t offset,
                       const weft_cuda_tensor_map *map) {
    instance->head.maps[index] = *map;
    memcpy((void *)&instance->head.maps[index].data, &offset, sizeof offset);
    instance->map_slots[index] = slot;
}

/* Puts the head before the launch's own arguments, in `room`, and turns its grid into jobs. */
static void persist(weft_instance *instance, const weft_lowering *lowering, weft_launch *launch,
                    char *room) {
    weft_cuda_hopper_head *head = &instance->head;
    assert(launch->grid[2] == 1);
    assert(launch->pointer_count + WEFT_CUDA_MAPS < WEFT_COUNT(instance->pointers));
    head->width = (unsigned)launch->grid[0];
    head->height = (unsigned)launch->grid[1];
    int jobs =
        weft_instance_size(instance, launch->grid[0] * launch->grid[1], "the number of blocks");
    /* A transfer's kernel needs multiprocessors too. A block that had to wait for one would hold up
     * its whole share of the jobs, so on several ranks the shares are smaller. */
    int64_t waves = lowering->call->ranks > 1 ? WAVES_BESIDE_TRANSFERS : 1;
    launch->grid[0] = weft_min(jobs, waves * lowering->target->processors);
    launch->grid[1] = 1;
    launch->tensor_maps = WEFT_CUDA_MAPS;

    for (size_t i = 0; i < launch->pointer_count; i++)
        instance->pointers[i].field += sizeof *head;
    instance->pointers[launch->pointer_count++] =
        (weft_pointer)WEFT_POINTER(weft_cuda_hopper_head, fault, WEFT_SLOT_FAULT);
    for (size_t i = 0; i < WEFT_CUDA_MAPS; i++)
        if (head->maps[i].element_bytes)
            instance->pointers[launch->pointer_count++] = (weft_pointer){
                (uint16_t)(i * sizeof head->maps[i]), (uint16_t)instance->map_slots[i]};

    size_t size = (size_t)weft_round_up((int64_t)(sizeof *head + launch->args_size),
                                        _Alignof(weft_cuda_hopper_head));
    memset(room, 0, size);
    memcpy(room, head, sizeof *head);
    memcpy(room + sizeof *head, launch->args, launch->args_size);
    launch->args = room;
    launch->args_size = size;
}

weft_status weft_instance_launch(weft_instance *instance, weft_lowering *lowering, int64_t grid_x,
                                 int64_t grid_y, int64_t grid_z) {
    weft_status status = WEFT_OK;
    char *config = NULL;
    char *source = NULL;
    weft_launch launch = {
        .grid = {bounded(instance, grid_x, INT32_MAX, "the number of blocks"),
                 bounded(instance, grid_y, UINT16_MAX, "the grid's height"),
                 bounded(instance, grid_z, UINT16_MAX, "the grid's depth")},
        .block = instance->threads,
        .shared_bytes = instance->shared_bytes,
        .args = instance->args,
        .args_size = instance->args_size,
        .pointers = instance->pointers,
        .pointer_count = instance->pointer_count,
    };
    char room[WEFT_MAX_ARGS_BYTES];
    if (instance->persists)
        persist(instance, lowering, &launch, room);
    weft_instance_int(instance, "threads", instance->threads);
    weft_instance_int(instance, "resident", instance->resident);
    weft_instance_int(instance, "shared_bytes", instance->shared_bytes);
    weft_instance_int(instance, "args_bytes", (int64_t)launch.args_size);
    WEFT_TRY(weft_status_first(instance->refusal, weft_text_take(&instance->config, &config)));

    weft_text text = {0};
    weft_text_printf(&text, "#include \"%s.cuh\"\nstruct Config {\n%s};\nWEFT_KERNEL(%s, Config)\n",
                     instance->kernel, config, instance->kernel);
    WEFT_TRY(weft_text_take(&text, &source));
    launch.recipe = (weft_recipe){.name = instance->kernel, .data = source, .size = strlen(source)};
    WEFT_TRY(weft_lowering_launch(lowering, &launch));
done:
    free(config);
    free(source);
    return status;
}

weft_status weft_instance_launch_threads(weft_instance *instance, weft_lowering *lowering,
                                         int64_t threads) {
    return weft_instance_launch(instance, lowering, weft_ceil_div(threads, instance->threads), 1,
                                1);
}

int weft_nvrtc_run(int64_t size, int most) {
    while (size % most != 0)
        most /= 2;
    return most;
}

weft_dtype weft_nvrtc_keep_narrow(weft_lowering *lowering, int port) {
    weft_dtype stored = lowering->call->storage[port];
    if (lowering->call->in[port].dtype == WEFT_F32 && (stored == WEFT_F16 || stored == WEFT_BF16))
        lowering->forms[port] = stored;
    return lowering->forms[port];
}
