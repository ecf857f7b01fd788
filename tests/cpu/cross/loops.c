#include "tests/cpu/cross/loops.h"

#include "tests/support/testing.h"

#include <regex.h>
#include <stdio.h>
#include <string.h>

enum { BLOCK, MULTIPLY_ADD, ADDITION, SPILL, COMPARISON, PATTERNS };

static const char *const patterns[PATTERNS] = {
    [BLOCK] = "^(\\.LBB0_|(#|//) %bb\\.)",
    [MULTIPLY_ADD] = "^\t(vfmadd[0-9]+ps\t|fmla\tv)",
    [ADDITION] = "^\t(vaddps\t|fadd\tv)",
    [SPILL] = "(%[xyz]mm|\t[qds][0-9]).*(Spill|Reload)",
    [COMPARISON] = "^\t(v(cmp[a-z_]*|max|min)ps|fcm(eq|ge|gt|le|lt)|fmax(nm)?|fmin(nm)?)\t",
};

static long first_number(const char *text) {
    return strtol(text + strcspn(text, "0123456789"), NULL, 10);
}

typedef struct nested_loop {
    assembly_loop loop;
    struct nested_loop *parent;
    bool surrounds_products;
} nested_loop;

typedef struct loop_list {
    nested_loop items[MOST_LOOPS];
    size_t count;
} loop_list;

/* A loop's other blocks may come before its header. */
static nested_loop *loop_at(loop_list *loops, long header) {
    for (size_t i = 0; i < loops->count; i++)
        if (loops->items[i].loop.header == header)
            return &loops->items[i];
    require(loops->count < MOST_LOOPS);
    loops->items[loops->count] = (nested_loop){{header}};
    return &loops->items[loops->count++];
}

static nested_loop *loop_after(loop_list *loops, const char *line, const char *mark) {
    return loop_at(loops, first_number(strstr(line, mark) + strlen(mark)));
}

static void count_instruction(const char *line, const regex_t *kinds, assembly_loop *loop) {
    loop->multiply_adds += regexec(&kinds[MULTIPLY_ADD], line, 0, NULL, 0) == 0;
    loop->additions += regexec(&kinds[ADDITION], line, 0, NULL, 0) == 0;
    loop->spills += regexec(&kinds[SPILL], line, 0, NULL, 0) == 0;
    loop->comparisons += regexec(&kinds[COMPARISON], line, 0, NULL, 0) == 0;
}

/* The comment on a header lists the loops around it, from the outermost in. */
static void read_loops(const char *assembly, const regex_t *kinds, loop_list *loops) {
    nested_loop *current = NULL, *parent = NULL;
    long block = 0;
    for (size_t size; *assembly; assembly += size + (assembly[size] == '\n')) {
        char line[256];
        size = strcspn(assembly, "\n");
        (void)snprintf(line, sizeof line, "%.*s", (int)size, assembly);
        regmatch_t label;
        if (regexec(&kinds[BLOCK], line, 1, &label, 0) == 0) {
            block = first_number(line + label.rm_eo);
            current = parent = NULL;
        }
        if (strstr(line, "Header=BB0_")) {
            current = loop_after(loops, line, "Header=BB0_");
        } else if (strstr(line, "Parent Loop BB0_")) {
            parent = loop_after(loops, line, "Parent Loop BB0_");
        } else if (strstr(line, "Loop Header")) {
            current = loop_at(loops, block);
            current->parent = parent;
        } else if (current) {
            count_instruction(line, kinds, &current->loop);
        }
    }
}

static bool is_product(const assembly_loop *loop) {
    return loop->multiply_adds && loop->multiply_adds >= loop->additions && !loop->comparisons;
}

size_t find_product_loops(const char *assembly, assembly_loop out[MOST_LOOPS]) {
    regex_t kinds[PATTERNS];
    for (int i = 0; i < PATTERNS; i++)
        require(regcomp(&kinds[i], patterns[i], REG_EXTENDED) == 0);
    loop_list loops = {0};
    read_loops(assembly, kinds, &loops);
    for (int i = 0; i < PATTERNS; i++)
        regfree(&kinds[i]);
    for (const nested_loop *inner = loops.items; inner < loops.items + loops.count; inner++)
        for (nested_loop *up = inner->parent; up && is_product(&inner->loop); up = up->parent)
            up->surrounds_products = true;
    size_t count = 0;
    for (size_t i = 0; i < loops.count; i++)
        if (is_product(&loops.items[i].loop) && !loops.items[i].surrounds_products)
            out[count++] = loops.items[i].loop;
    return count;
}
