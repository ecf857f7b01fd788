#include "codegen/llvm/jit.h"

#include <assert.h>
#include <inttypes.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/Core.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#define DECLARE_BITCODE(name)                \
    extern const char weft_bitcode_##name[]; \
    extern const size_t weft_bitcode_##name##_size;
WEFT_CPU_KERNELS(DECLARE_BITCODE)

static const struct {
    const char *name, *bitcode;
    const size_t *size;
} kernels[] = {
#define LIST_BITCODE(name) {#name, weft_bitcode_##name, &weft_bitcode_##name##_size},
    WEFT_CPU_KERNELS(LIST_BITCODE)};

/* Kernels are already vectorised and tiled, so a short pipeline makes them as fast as -O2 does. It
 * drops what the config rules out before inlining. Plain instcombine would end the process if it
 * missed its fixpoint. */
#define TIDY "sroa,early-cse,instcombine<no-verify-fixpoint>,simplifycfg"
static const char pipeline[] =
    "globaldce,ipsccp,function(simplifycfg),globaldce,always-inline,"
    "function(" TIDY ",loop(loop-rotate,loop-unroll-full)," TIDY ",loop-mssa(licm),"
    "loop-unroll<O2;no-partial;no-runtime>,early-cse,simplifycfg),globaldce";

/* Raise this when the code in this folder changes what a recipe compiles to. */
enum { GENERATOR_VERSION = 1 };

const char *weft_cpu_kernel_name(weft_cpu_kernel kernel) {
    return kernels[kernel].name;
}

weft_status weft_llvm_status(LLVMErrorRef error, weft_code code) {
    if (!error)
        return WEFT_OK;
    char *message = LLVMGetErrorMessage(error);
    weft_status status = WEFT_FAIL(code, "LLVM: %s", message);
    LLVMDisposeErrorMessage(message);
    return status;
}

weft_status weft_jit_fingerprint(const weft_target *target, weft_text *out) {
    const weft_machine *machine = weft_find_machine(target->arch);
    assert(machine);
    uint64_t digest = XXH3_64bits(&machine->tuning, sizeof machine->tuning);
    for (size_t i = 0; i < WEFT_COUNT(kernels); i++)
        digest = XXH3_64bits_withSeed(kernels[i].bitcode, *kernels[i].size, digest);
    unsigned major, minor, patch;
    LLVMGetVersion(&major, &minor, &patch);
    weft_text_printf(out, "llvm %u.%u.%u generator %d kernels %016" PRIx64 " %s %s %s", major,
                     minor, patch, GENERATOR_VERSION, digest, machine->cpu, machine->features,
                     pipeline);
    return WEFT_OK;
}

/* Without a handler, LLVM prints an error and ends the process. */
static void note_diagnostic(LLVMDiagnosticInfoRef info, void *user) {
    weft_status *first = user;
    if (LLVMGetDiagInfoSeverity(info) != LLVMDSError || *first)
        return;
    char *message = LLVMGetDiagInfoDescription(info);
    *first = WEFT_FAIL(WEFT_E_COMPILE, "LLVM: %s", message);
    LLVMDisposeMessage(message);
}

/* Builds a constant of nested structs and arrays of i64 from the next `values`. */
static LLVMValueRef constant_of(LLVMTypeRef type, const int64_t **values) {
    if (LLVMGetTypeKind(type) == LLVMIntegerTypeKind)
        return LLVMConstInt(type, (unsigned long long)*(*values)++, false);
    bool is_array = LLVMGetTypeKind(type) == LLVMArrayTypeKind;
    unsigned count = is_array ? LLVMGetArrayLength(type) : LLVMCountStructElementTypes(type);
    LLVMValueRef members[WEFT_COUNT(((weft_cpu_recipe *)0)->config)];
    assert(count <= WEFT_COUNT(members));
    for (unsigned i = 0; i < count; i++)
        members[i] = constant_of(
            is_array ? LLVMGetElementType(type) : LLVMStructGetTypeAtIndex(type, i), values);
    return is_array ? LLVMConstArray2(LLVMGetElementType(type), members, count)
                    : LLVMConstNamedStruct(type, members, count);
}

static void bind_constant(LLVMModuleRef module, const char *name, const void *data) {
    LLVMValueRef global = LLVMGetNamedGlobal(module, name);
    if (!global)
        return;
    const int64_t *values = data;
    LLVMSetInitializer(global, constant_of(LLVMGlobalGetValueType(global), &values));
    LLVMSetGlobalConstant(global, true);
    LLVMSetLinkage(global, LLVMPrivateLinkage);
}

/* Frees every function from the processor that clang assumed, which would silently mean SSE2 and
 * split vectors, and has all but the entry inlined. */
static void prepare_functions(LLVMModuleRef module, const char *entry_name) {
    static const char *const assumed[] = {"target-cpu", "target-features", "tune-cpu",
                                          "min-legal-vector-width"};
    unsigned kind = LLVMGetEnumAttributeKindForName("alwaysinline", strlen("alwaysinline"));
    LLVMAttributeRef always_inline = LLVMCreateEnumAttribute(LLVMGetModuleContext(module), kind, 0);
    LLVMValueRef entry = LLVMGetNamedFunction(module, "weft_entry");
    for (LLVMValueRef f = LLVMGetFirstFunction(module); f; f = LLVMGetNextFunction(f)) {
        if (LLVMIsDeclaration(f))
            continue;
        for (size_t i = 0; i < WEFT_COUNT(assumed); i++)
            LLVMRemoveStringAttributeAtIndex(f, LLVMAttributeFunctionIndex, assumed[i],
                                             (unsigned)strlen(assumed[i]));
        if (f != entry) {
            LLVMSetLinkage(f, LLVMInternalLinkage);
            LLVMAddAttributeAtIndex(f, LLVMAttributeFunctionIndex, always_inline);
        }
    }
    LLVMSetValueName2(entry, entry_name, strlen(entry_name));
}

/* For WEFT_FAULT: a block without a terminator, which LLVM's verifier rejects. */
static void break_module(LLVMModuleRef module) {
    (void)LLVMAppendBasicBlockInContext(LLVMGetModuleContext(module),
                                        LLVMGetNamedFunction(module, "weft_entry"), "broken");
}

static weft_status verify(LLVMModuleRef module) {
    char *message = NULL;
    weft_status status = WEFT_OK;
    if (LLVMVerifyModule(module, LLVMReturnStatusAction, &message))
        status = WEFT_FAIL(WEFT_E_COMPILE, "LLVM: %.*s", (int)strcspn(message, "\n"), message);
    LLVMDisposeMessage(message);
    return status;
}

static weft_status open_target(LLVMModuleRef module, const weft_machine *machine,
                               LLVMTargetMachineRef *out) {
    const char *triple = LLVMGetTarget(module);
    LLVMTargetRef target;
    char *message = NULL;
    if (LLVMGetTargetFromTriple(triple, &target, &message)) {
        weft_status status = WEFT_FAIL(WEFT_E_COMPILE, "LLVM: %s", message);
        LLVMDisposeMessage(message);
        return status;
    }
    *out = LLVMCreateTargetMachine(target, triple, machine->cpu, machine->features,
                                   LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
    WEFT_EXPECT(*out, WEFT_E_COMPILE, "LLVM cannot generate code for %s", triple);
    return WEFT_OK;
}

/* The first run of passes makes LLVM's global timers. It publishes them in a way that
 * ThreadSanitizer cannot see, so a program that uses it would get a report. */
static void run_first_passes(void) {
    LLVMContextRef context = LLVMContextCreate();
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMModuleRef empty = LLVMModuleCreateWithNameInContext("empty", context);
    LLVMConsumeError(LLVMRunPasses(empty, "no-op-module", NULL, options));
    LLVMDisposePassBuilderOptions(options);
    LLVMContextDispose(context);
}

static weft_status emit_image(LLVMModuleRef module, const weft_jit_job *job, const char *entry_name,
                              weft_bytes *image) {
    weft_status status = WEFT_OK;
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMTargetMachineRef target = NULL;
    LLVMMemoryBufferRef object = NULL;
    char *message = NULL;
    WEFT_TRY(open_target(module, job->machine, &target));
    LLVMSetTargetMachineAsmVerbosity(target, job->as_assembly);
    LLVMCodeGenFileType type = job->as_assembly ? LLVMAssemblyFile : LLVMObjectFile;
    WEFT_TRY(weft_llvm_status(LLVMRunPasses(module, pipeline, target, options), WEFT_E_COMPILE));
    WEFT_REQUIRE(!LLVMTargetMachineEmitToMemoryBuffer(target, module, type, &message, &object),
                 WEFT_E_COMPILE, "LLVM: %s", message);
    size_t size = LLVMGetBufferSize(object);
    WEFT_ALLOC(image->data, size + WEFT_ENTRY_NAME_BYTES);
    image->size = size + (job->as_assembly ? 0 : WEFT_ENTRY_NAME_BYTES);
    memcpy(image->data, LLVMGetBufferStart(object), size);
    memcpy(image->data + size, entry_name, image->size - size);
done:
    LLVMDisposeMessage(message);
    if (object)
        LLVMDisposeMemoryBuffer(object);
    if (target)
        LLVMDisposeTargetMachine(target);
    LLVMDisposePassBuilderOptions(options);
    return status;
}

weft_cpu_kernel weft_recipe_kernel(const weft_recipe *recipe) {
    int64_t kernel;
    memcpy(&kernel, recipe->data, sizeof kernel);
    return (weft_cpu_kernel)kernel;
}

weft_jit_job weft_jit_job_for(const weft_machine *machine, const weft_recipe *recipe) {
    weft_cpu_kernel kernel = weft_recipe_kernel(recipe);
    return (weft_jit_job){machine, recipe, {kernels[kernel].bitcode, *kernels[kernel].size}};
}

weft_status weft_jit_compile(const weft_target *target, const weft_recipe *recipe,
                             weft_bytes *image) {
    weft_jit_job job = weft_jit_job_for(weft_find_machine(target->arch), recipe);
    return weft_jit_run(&job, image);
}

weft_status weft_jit_run(const weft_jit_job *job, weft_bytes *image) {
    const weft_machine *machine = job->machine;
    const weft_recipe *recipe = job->recipe;
    weft_cpu_recipe wanted = {0};
    assert(machine && recipe->size <= sizeof wanted);
    memcpy(&wanted, recipe->data, recipe->size);
    char entry_name[WEFT_ENTRY_NAME_BYTES] = {0};
    (void)snprintf(entry_name, sizeof entry_name, "%s_%016" PRIx64, kernels[wanted.kernel].name,
                   XXH3_64bits(recipe->data, recipe->size));
    *image = (weft_bytes){0};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, run_first_passes);

    weft_status status = WEFT_OK, diagnosed = WEFT_OK;
    LLVMContextRef context = LLVMContextCreate();
    LLVMContextSetDiagnosticHandler(context, note_diagnostic, &diagnosed);
    LLVMContextSetDiscardValueNames(context, true);
    LLVMMemoryBufferRef bitcode = LLVMCreateMemoryBufferWithMemoryRange(
        job->bitcode.data, job->bitcode.size, "kernel", false);
    LLVMModuleRef module = NULL; /* The context owns it. */
    WEFT_REQUIRE(!LLVMParseBitcodeInContext2(context, bitcode, &module), WEFT_E_COMPILE,
                 "LLVM cannot read the embedded bitcode");
    bind_constant(module, "CONFIG", wanted.config);
    bind_constant(module, "MACHINE", &machine->tuning);
    weft_define_hooks(module, &wanted.formula);
    if (recipe->broken)
        break_module(module);
    prepare_functions(module, entry_name);
    WEFT_TRY(verify(module));
    WEFT_TRY(emit_image(module, job, entry_name, image));
done:
    LLVMContextDispose(context);
    LLVMDisposeMemoryBuffer(bitcode);
    status = weft_status_first(diagnosed, status);
    if (status) {
        free(image->data);
        *image = (weft_bytes){0};
    }
    return status;
}
