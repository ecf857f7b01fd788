/* Skips a test that needs a part which this build leaves out. scripts/test.sh reads the reason. */
#ifndef WEFT_TESTS_PARTS_H
#define WEFT_TESTS_PARTS_H

#include "tests/support/testing.h"

static inline void skip_unless_built(bool built, const char *part) {
    if (built)
        return;
    print_message("built without the %s\n", part);
    skip();
}

#define need_cpu_back_end() skip_unless_built(WEFT_WITH_LLVM, "cpu back end")
#define need_cuda_back_end() skip_unless_built(WEFT_WITH_CUDA, "cuda back end")

#endif
