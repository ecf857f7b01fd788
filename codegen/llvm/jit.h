/* From a recipe to an object file: embedded bitcode, specialised through LLVM's C API. */
#ifndef WEFT_CODEGEN_LLVM_JIT_H
#define WEFT_CODEGEN_LLVM_JIT_H

#include "codegen/llvm/machine.h"
#include "generated/cpu_kernels.h" /* WEFT_CPU_KERNELS lists the C files in kernels_src/cpu/. */

#include <llvm-c/Error.h>
#include <llvm-c/Types.h>

typedef enum weft_cpu_kernel {
#define WEFT_KERNEL_ID(name) WEFT_CPU_##name,
    WEFT_CPU_KERNELS(WEFT_KERNEL_ID)
#undef WEFT_KERNEL_ID
} weft_cpu_kernel;

/* A recipe's bytes: this, cut off after the formula's last term. */
typedef struct weft_cpu_recipe {
    int64_t kernel;
    int64_t config[48];
    weft_expr formula;
} weft_cpu_recipe;

/* An image is an object file followed by the name of its entry, in this many bytes. Names differ
 * between recipes, because one JIT holds them all. */
enum { WEFT_ENTRY_NAME_BYTES = 32 };

const char *weft_cpu_kernel_name(weft_cpu_kernel kernel);

weft_status weft_jit_fingerprint(const weft_target *target, weft_text *out);
weft_status weft_jit_compile(const weft_target *target, const weft_recipe *recipe,
                             weft_bytes *image);

typedef struct weft_bitcode {
    const char *data;
    size_t size;
} weft_bitcode;

/* weft_jit_compile in two steps, between which tests put another architecture's bitcode. */
typedef struct weft_jit_job {
    const weft_machine *machine;
    const weft_recipe *recipe;
    weft_bitcode bitcode;
    bool as_assembly; /* Gives a string, with LLVM's comments, in place of an image. */
} weft_jit_job;

weft_cpu_kernel weft_recipe_kernel(const weft_recipe *recipe);
weft_jit_job weft_jit_job_for(const weft_machine *machine, const weft_recipe *recipe);
weft_status weft_jit_run(const weft_jit_job *job, weft_bytes *image);

/* Gives a body to each function that the kernel declares and leaves to the compiler. */
void weft_define_hooks(LLVMModuleRef module, const weft_expr *formula);

/* Consumes `error`, which may be success. */
weft_status weft_llvm_status(LLVMErrorRef error, weft_code code);

#endif
