#include "tests/cpu/cross/cross.h"

#include <llvm-c/Target.h>
#include <string.h>

#define DECLARE_BITCODE(name)                \
    extern const char weft_aarch64_##name[]; \
    extern const size_t weft_aarch64_##name##_size;
WEFT_CPU_KERNELS(DECLARE_BITCODE)

weft_jit_job cross_job(const weft_machine *machine, const weft_recipe *recipe) {
    weft_jit_job job = weft_jit_job_for(machine, recipe);
    if (strcmp(machine->arch, "aarch64") != 0)
        return job;
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
#define LIST_BITCODE(name) {weft_aarch64_##name, weft_aarch64_##name##_size},
    const weft_bitcode kernels[] = {WEFT_CPU_KERNELS(LIST_BITCODE)};
    job.bitcode = kernels[weft_recipe_kernel(recipe)];
    return job;
}
