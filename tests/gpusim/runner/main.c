/* ptx_runner CASE_DIR...: prints a line for each case, and exits with 0 if all of them pass.
 * Cases whose target the card cannot run are skipped. */
#include "runner/runner.h"

#include <dlfcn.h>
#include <stdio.h>

#define DRIVER_FUNCTIONS(X)      \
    X(cuInit)                    \
    X(cuGetErrorName)            \
    X(cuDeviceGet)               \
    X(cuDeviceGetName)           \
    X(cuDeviceGetAttribute)      \
    X(cuDevicePrimaryCtxRetain)  \
    X(cuDevicePrimaryCtxRelease) \
    X(cuCtxSetCurrent)           \
    X(cuCtxSynchronize)          \
    X(cuMemAlloc)                \
    X(cuMemFree)                 \
    X(cuMemcpyHtoD)              \
    X(cuMemcpyDtoH)              \
    X(cuModuleLoadData)          \
    X(cuModuleUnload)            \
    X(cuModuleGetFunction)       \
    X(cuFuncSetAttribute)        \
    X(cuLaunchKernel)            \
    X(cuTensorMapEncodeTiled)

/* A function that the driver lacks stays null, and fails only the cases that call it. */
static struct {
#define DECLARE(name) __typeof__(name) *(name);
    DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
} driver;

#define QUOTED(name) #name
#define CALL(name, ...)                                       \
    (driver.name ? succeeded(#name, driver.name(__VA_ARGS__)) \
                 : runner_fail("the driver has no %s", #name))

enum { MAX_PARAMS = 64, MAX_RANK = 5, DEFAULT_SHARED_BYTES = 48 << 10 };

typedef union parameter {
    int32_t i32;
    int64_t i64;
    float f32;
    CUdeviceptr pointer;
    CUtensorMap map;
} parameter;

typedef struct test_case {
    json_t *launch;
    runner_tensors inputs;
    runner_tensors expected;
    CUmodule module;
} test_case;

static const char *subject = "libcuda.so.1";
static int architecture;

bool runner_fail(const char *format, ...) {
    sim_text reason = {.length = 0};
    va_list arguments;
    va_start(arguments, format);
    sim_text_add_list(&reason, format, arguments);
    va_end(arguments);
    printf("FAIL %s: %s\n", subject, reason.chars);
    return false;
}

static bool succeeded(const char *function, CUresult result) {
    const char *name = NULL;
    if (result != CUDA_SUCCESS && driver.cuGetErrorName)
        driver.cuGetErrorName(result, &name);
    return result == CUDA_SUCCESS ||
           runner_fail("%s: %s (%d)", function, name ? name : "?", result);
}

static bool open_device(CUdevice *device) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library)
        return runner_fail("%s", dlerror());
    /* QUOTED sees the name after cuda.h has given it its version. */
#define LOAD(name) *(void **)&driver.name = dlsym(library, QUOTED(name));
    DRIVER_FUNCTIONS(LOAD)
#undef LOAD
    CUcontext context = NULL;
    char name[256] = "";
    int major = 0;
    int minor = 0;
    if (!CALL(cuInit, 0) || !CALL(cuDeviceGet, device, 0) ||
        !CALL(cuDeviceGetName, name, sizeof name, *device) ||
        !CALL(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
              *device) ||
        !CALL(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
              *device) ||
        !CALL(cuDevicePrimaryCtxRetain, &context, *device) || !CALL(cuCtxSetCurrent, context))
        return false;
    architecture = 10 * major + minor;
    printf("device: %s\n", name);
    return true;
}

static json_int_t integer_of(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static json_int_t element_of(const json_t *object, const char *key, size_t index) {
    return json_integer_value(json_array_get(json_object_get(object, key), index));
}

static bool encode_map(CUtensorMap *map, CUdeviceptr buffer, const json_t *encode) {
    cuuint64_t sizes[MAX_RANK];
    cuuint64_t strides[MAX_RANK];
    cuuint32_t box[MAX_RANK];
    cuuint32_t steps[MAX_RANK];
    for (size_t axis = 0; axis < MAX_RANK; axis++) {
        sizes[axis] = (cuuint64_t)element_of(encode, "globalDim", axis);
        strides[axis] = (cuuint64_t)element_of(encode, "globalStrides", axis);
        box[axis] = (cuuint32_t)element_of(encode, "boxDim", axis);
        steps[axis] = (cuuint32_t)element_of(encode, "elementStrides", axis);
    }
    return CALL(cuTensorMapEncodeTiled, map,
                (CUtensorMapDataType)integer_of(encode, "tensorDataType"),
                (cuuint32_t)integer_of(encode, "tensorRank"), (void *)(uintptr_t)buffer, sizes,
                strides, box, steps, (CUtensorMapInterleave)integer_of(encode, "interleave"),
                (CUtensorMapSwizzle)integer_of(encode, "swizzle"),
                (CUtensorMapL2promotion)integer_of(encode, "l2Promotion"),
                (CUtensorMapFloatOOBfill)integer_of(encode, "oobFill"));
}

static bool make_parameter(const test_case *test, const json_t *described, parameter *out) {
    const char *type = json_string_value(json_object_get(described, "type"));
    const char *buffer_name = json_string_value(json_object_get(described, "buffer"));
    const runner_tensor *buffer = runner_find_tensor(&test->inputs, buffer_name);
    if (!type || (buffer_name && !buffer))
        return runner_fail("launch.json: a parameter has no type or names a missing buffer");
    if (strcmp(type, "i32") == 0)
        out->i32 = (int32_t)integer_of(described, "value");
    else if (strcmp(type, "i64") == 0)
        out->i64 = integer_of(described, "value");
    else if (strcmp(type, "f32") == 0)
        out->f32 = (float)json_number_value(json_object_get(described, "value"));
    else if (strcmp(type, "pointer") == 0)
        out->pointer = buffer ? buffer->on_device : 0;
    else if (strcmp(type, "tensor_map") == 0 && buffer)
        return encode_map(&out->map, buffer->on_device, json_object_get(described, "encode"));
    else
        return runner_fail("launch.json: cannot pass a parameter of type %s", type);
    return true;
}

static bool load_case(test_case *test, const char *folder) {
    size_t bytes;
    char *text = runner_read_file(folder, "launch.json", &bytes);
    if (!text)
        return false;
    json_error_t error;
    test->launch = json_loads(text, 0, &error);
    free(text);
    if (!test->launch)
        return runner_fail("launch.json, line %d: %s", error.line, error.text);
    if (!runner_read_tensors(folder, "inputs.safetensors", &test->inputs) ||
        !runner_read_tensors(folder, "expected.safetensors", &test->expected))
        return false;
    for (size_t i = 0; i < test->inputs.list.count; i++) {
        runner_tensor *tensor = &test->inputs.list.items[i];
        if (!CALL(cuMemAlloc, &tensor->on_device, tensor->bytes) ||
            !CALL(cuMemcpyHtoD, tensor->on_device, tensor->data, tensor->bytes))
            return false;
    }
    text = runner_read_file(folder, "kernel.ptx", &bytes);
    bool loaded = text && CALL(cuModuleLoadData, &test->module, text);
    free(text);
    return loaded;
}

static bool launch_case(const test_case *test) {
    const char *entry;
    int grid[3];
    int block[3];
    int shared;
    json_t *described;
    if (json_unpack(test->launch, "{s:s, s:[iii], s:[iii], s:i, s:o}", "entry", &entry, "grid",
                    &grid[0], &grid[1], &grid[2], "block", &block[0], &block[1], &block[2],
                    "dynamic_shared_bytes", &shared, "params", &described) ||
        json_array_size(described) > MAX_PARAMS)
        return runner_fail("launch.json lacks a field or has too many parameters");
    _Alignas(128) parameter values[MAX_PARAMS];
    void *pointers[MAX_PARAMS] = {0};
    for (size_t i = 0; i < json_array_size(described); i++) {
        pointers[i] = &values[i];
        if (!make_parameter(test, json_array_get(described, i), &values[i]))
            return false;
    }
    CUfunction function = NULL;
    return CALL(cuModuleGetFunction, &function, test->module, entry) &&
           (shared <= DEFAULT_SHARED_BYTES ||
            CALL(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                 shared)) &&
           CALL(cuLaunchKernel, function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                shared, NULL, pointers, NULL) &&
           CALL(cuCtxSynchronize, );
}

static bool check_buffer(const test_case *test, const runner_tensor *input) {
    const runner_tensor *expected = runner_find_tensor(&test->expected, input->name);
    const json_t *tolerance =
        json_object_get(json_object_get(test->launch, "tolerance"), input->name);
    uint8_t *got = sim_alloc(input->bytes);
    bool passed = CALL(cuMemcpyDtoH, got, input->on_device, input->bytes);
    if (passed && expected)
        passed = runner_compare(input, got, expected, tolerance);
    else if (passed && memcmp(got, input->data, input->bytes) != 0)
        passed = runner_fail("%s is an input, but has changed", input->name);
    free(got);
    return passed;
}

/* A case that cannot be read counts as suitable, so that it fails. */
static bool suits_card(const char *folder) {
    static const char directive[] = ".target sm_";
    size_t bytes;
    char *text = runner_read_file(folder, "kernel.ptx", &bytes);
    char *target = text ? strstr(text, directive) : NULL;
    long wanted = target ? strtol(target + strlen(directive), &target, 10) : 0;
    bool suits = target && *target == 'a' ? wanted == architecture : wanted <= architecture;
    free(text);
    return suits;
}

static bool run_case(const char *folder) {
    test_case test = {0};
    bool passed = load_case(&test, folder) && launch_case(&test);
    for (size_t i = 0; passed && i < test.expected.list.count; i++) {
        if (!runner_find_tensor(&test.inputs, test.expected.list.items[i].name))
            passed = runner_fail("no buffer is called %s", test.expected.list.items[i].name);
    }
    for (size_t i = 0; i < test.inputs.list.count; i++) {
        const runner_tensor *input = &test.inputs.list.items[i];
        passed = passed && check_buffer(&test, input);
        if (input->on_device)
            driver.cuMemFree(input->on_device);
    }
    if (test.module)
        driver.cuModuleUnload(test.module);
    runner_release_tensors(&test.inputs);
    runner_release_tensors(&test.expected);
    json_decref(test.launch);
    if (passed)
        printf("ok   %s\n", folder);
    return passed;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: ptx_runner CASE_DIR...\n");
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    /* Triton leaves out some proxy fences that the simulator would ask for. */
    setenv("WEFT_GPUSIM_PROXY_FENCES", "0", 0);
    CUdevice device = 0;
    if (!open_device(&device))
        return 1;
    int tried = 0;
    int passed = 0;
    for (int i = 1; i < argc; i++) {
        subject = argv[i];
        if (suits_card(subject)) {
            tried++;
            passed += run_case(subject);
        } else {
            printf("skip %s: its target does not run on sm_%d\n", subject, architecture);
        }
    }
    printf("%d of %d cases passed\n", passed, tried);
    return CALL(cuDevicePrimaryCtxRelease, device) && tried > 0 && passed == tried ? 0 : 1;
}
