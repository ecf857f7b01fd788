/* What the rules for plain and grouped products share. */
#ifndef WEFT_CODEGEN_LLVM_LOWER_LINEAR_H
#define WEFT_CODEGEN_LLVM_LOWER_LINEAR_H

#include "codegen/llvm/lower.h"
#include "graph/ops/linear.h"

/* About how long a core waits for a vector of weights from memory. */
enum { WEFT_STREAMING_CYCLES = 10 };

/* Asks for w as it is stored, and adds its form to an otherwise complete config and arguments.
 * `w` and `scales` then both take the port's address. */
void weft_cpu_keep_weights(weft_lowering *lowering, int port, cpu_linear_config *config,
                           cpu_linear_args *args);

int64_t weft_cpu_rows_at_once(const weft_lowering *lowering, bool one_row);

/* Bytes of workspace: all that GEMV needs, and what GEMM adds for a block of a transposed x. */
int64_t weft_cpu_gemv_workspace(const cpu_linear_config *config);
int64_t weft_cpu_panels_bytes(const weft_lowering *lowering, int64_t rows);

#endif
