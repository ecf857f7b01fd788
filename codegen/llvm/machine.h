/* The processors that kernels are compiled for. */
#ifndef WEFT_CODEGEN_LLVM_MACHINE_H
#define WEFT_CODEGEN_LLVM_MACHINE_H

#include "codegen/compiler.h"
#include "kernels_src/cpu/attention_args.h"
#include "kernels_src/cpu/copy_args.h"

typedef struct weft_machine {
    const char *arch;           /* As in weft_target. */
    const char *cpu, *features; /* LLVM's names. */
    cpu_machine tuning;
} weft_machine;

/* "host", "aarch64", or on x86-64 one of its levels, such as "x86-64-v3". Otherwise null. */
const weft_machine *weft_find_machine(const char *arch);

/* Fills in a target with all cores; an error lists the names. */
weft_status weft_name_machine(const char *arch, weft_target *out);

bool weft_host_can_run(const weft_machine *machine);

#endif
