/* The functions that kernels declare and the compiler writes: formulas and masked moves. */
#include "codegen/llvm/jit.h"

#include <assert.h>
#include <llvm-c/Core.h>
#include <string.h>

typedef struct hook_writer {
    LLVMModuleRef module;
    LLVMContextRef context;
    LLVMBuilderRef builder;
    LLVMValueRef function;
} hook_writer;

/* Starts the body of `name`, if the kernel uses it. */
static bool begin_hook(hook_writer *writer, const char *name) {
    writer->function = LLVMGetNamedFunction(writer->module, name);
    if (writer->function)
        LLVMPositionBuilderAtEnd(
            writer->builder, LLVMAppendBasicBlockInContext(writer->context, writer->function, ""));
    return writer->function != NULL;
}

static LLVMValueRef call(const hook_writer *writer, LLVMValueRef callee, LLVMValueRef *args,
                         size_t count) {
    return LLVMBuildCall2(writer->builder, LLVMGlobalGetValueType(callee), callee, args,
                          (unsigned)count, "");
}

static LLVMValueRef integer(const hook_writer *writer, int value) {
    return LLVMConstInt(LLVMInt32TypeInContext(writer->context), (unsigned)value, false);
}

static LLVMValueRef splat(const hook_writer *writer, LLVMValueRef scalar) {
    LLVMValueRef lanes = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(scalar), CPU_LANES));
    lanes = LLVMBuildInsertElement(writer->builder, lanes, scalar, integer(writer, 0), "");
    LLVMTypeRef indices = LLVMVectorType(LLVMInt32TypeInContext(writer->context), CPU_LANES);
    return LLVMBuildShuffleVector(writer->builder, lanes, lanes, LLVMConstNull(indices), "");
}

/* Calls a step of kernels_src/cpu/formula.h. */
static void call_step(const hook_writer *writer, const char *name, LLVMValueRef out, LLVMValueRef a,
                      LLVMValueRef b) {
    LLVMValueRef step = LLVMGetNamedFunction(writer->module, name);
    assert(step);
    LLVMValueRef args[] = {out, a, b};
    (void)call(writer, step, args, WEFT_COUNT(args));
}

static void write_formula(const hook_writer *writer, const weft_expr *formula) {
    static const char *const steps[] = {
        [WEFT_TERM_ADD] = "weft_step_add",
        [WEFT_TERM_SUB] = "weft_step_sub",
        [WEFT_TERM_MUL] = "weft_step_mul",
        [WEFT_TERM_RATIO] = "weft_step_ratio",
        [WEFT_TERM_LESS] = "weft_step_less",
        [WEFT_TERM_MASK] = "weft_step_mask",
        [WEFT_TERM_MIN] = "weft_step_min",
        [WEFT_TERM_MAX] = "weft_step_max",
        [WEFT_TERM_SIGMOID] = "weft_step_sigmoid",
        [WEFT_TERM_EXP] = "weft_step_exp",
        [WEFT_TERM_LOG] = "weft_step_log",
        [WEFT_TERM_ERF] = "weft_step_erf",
        [WEFT_TERM_ROUND_F16] = "weft_step_round_f16",
        [WEFT_TERM_ROUND_BF16] = "weft_step_round_bf16",
    };
    LLVMTypeRef real = LLVMFloatTypeInContext(writer->context);
    LLVMTypeRef vector = LLVMVectorType(real, CPU_LANES);
    LLVMValueRef slots[WEFT_MAX_TERMS] = {0}; /* Each term's address. */
    assert(formula->count > 0);
    for (int i = 0; i < formula->count; i++) {
        const weft_term *term = &formula->terms[i];
        if (term->kind == WEFT_TERM_INPUT) {
            LLVMValueRef operands = LLVMGetParam(writer->function, 1);
            LLVMValueRef index = integer(writer, term->a);
            slots[i] = LLVMBuildInBoundsGEP2(writer->builder, vector, operands, &index, 1, "");
            continue;
        }
        slots[i] = LLVMBuildAlloca(writer->builder, vector, "");
        if (term->kind == WEFT_TERM_CONSTANT) {
            LLVMBuildStore(writer->builder, splat(writer, LLVMConstReal(real, term->constant)),
                           slots[i]);
        } else {
            assert((size_t)term->kind < WEFT_COUNT(steps));
            bool has_second = term->b >= 0 && term->b < i;
            call_step(writer, steps[term->kind], slots[i], slots[term->a],
                      slots[has_second ? term->b : term->a]);
        }
    }
    LLVMValueRef last = slots[formula->count - 1];
    call_step(writer, "weft_step_copy", LLVMGetParam(writer->function, 0), last, last);
    LLVMBuildRetVoid(writer->builder);
}

typedef struct masked_move {
    const char *name;
    unsigned bits;
    bool writes;
} masked_move;

/* The parameters are the vector's address, the tensor's address and the count of lanes. */
static void write_masked_move(const hook_writer *writer, const masked_move *move) {
    LLVMValueRef vector = LLVMGetParam(writer->function, 0);
    LLVMValueRef memory = LLVMGetParam(writer->function, 1);
    LLVMValueRef lanes[CPU_LANES];
    for (int i = 0; i < CPU_LANES; i++)
        lanes[i] = integer(writer, i);
    LLVMValueRef mask =
        LLVMBuildICmp(writer->builder, LLVMIntSLT, LLVMConstVector(lanes, CPU_LANES),
                      splat(writer, LLVMGetParam(writer->function, 2)), "");
    LLVMTypeRef lane = move->bits == 32 ? LLVMFloatTypeInContext(writer->context)
                                        : LLVMIntTypeInContext(writer->context, move->bits);
    LLVMTypeRef types[] = {LLVMVectorType(lane, CPU_LANES), LLVMTypeOf(memory)};
    const char *name = move->writes ? "llvm.masked.store" : "llvm.masked.load";
    LLVMValueRef intrinsic = LLVMGetIntrinsicDeclaration(
        writer->module, LLVMLookupIntrinsicID(name, strlen(name)), types, WEFT_COUNT(types));
    LLVMValueRef alignment = integer(writer, 1);
    if (move->writes) {
        LLVMValueRef value = LLVMBuildLoad2(writer->builder, types[0], vector, "");
        LLVMSetAlignment(value, 1);
        LLVMValueRef args[] = {value, memory, alignment, mask};
        (void)call(writer, intrinsic, args, WEFT_COUNT(args));
    } else {
        LLVMValueRef args[] = {memory, alignment, mask, LLVMConstNull(types[0])};
        LLVMValueRef value = call(writer, intrinsic, args, WEFT_COUNT(args));
        LLVMSetAlignment(LLVMBuildStore(writer->builder, value, vector), 1);
    }
    LLVMBuildRetVoid(writer->builder);
}

void weft_define_hooks(LLVMModuleRef module, const weft_expr *formula) {
    static const masked_move moves[] = {
        {"weft_read_8", 8, false},   {"weft_read_16", 16, false}, {"weft_read_32", 32, false},
        {"weft_write_16", 16, true}, {"weft_write_32", 32, true},
    };
    hook_writer writer = {.module = module, .context = LLVMGetModuleContext(module)};
    writer.builder = LLVMCreateBuilderInContext(writer.context);
    if (begin_hook(&writer, "weft_formula"))
        write_formula(&writer, formula);
    for (size_t i = 0; i < WEFT_COUNT(moves); i++)
        if (begin_hook(&writer, moves[i].name))
            write_masked_move(&writer, &moves[i]);
    LLVMDisposeBuilder(writer.builder);
}
