/* The products' inner loops keep their vectors in registers, on processors that CI may not have.
 * Kernels and their configs are those that the passes and lowering rules choose for each machine.
 * With WEFT_TEST_ASSEMBLY set to a folder, the assembly is kept there. */
#include "runtime/context.h"
#include "tests/cpu/cross/cross.h"
#include "tests/cpu/cross/loops.h"
#include "tests/support/sketch.h"

#include <stdio.h>
#include <string.h>

typedef struct spill_case {
    const char *name;
    const char *kernels; /* Those to check, each followed by a space. The graph must use all. */
    const char *graph;
} spill_case;

#define LINEAR(dtype, rows, depth, stored)                                                  \
    "x: " dtype "[" #rows "," #depth "]; w: param " dtype "[128," #depth "] as " stored ";" \
    "y = linear(x=x, w=w)"
#define TRANSPOSED(rows, stored)                               \
    "x: f32[" #rows ",128]; w: param f32[128,1024] as " stored \
    "; y = linear(x=x, w=w, transposed=true)"
#define GATED(rows) \
    "x: f32[" #rows ",576]; w: param f32[128,576] as bf16; h = linear(x=x, w=w); y = glu(x=h)"
#define EXPERTS(tokens, stored)                                                               \
    "x: f32[" #tokens ",1024]; i: i32[" #tokens ",2] in 0..2; g: f32[" #tokens ",2];"         \
    "u: param f32[2,256,1024] as " stored "; d: param f32[2,1024,128] as " stored ";"         \
    "p,c,r = moe_permute(x=x, indices=i, experts=2); h = grouped_matmul(x=p, w=u, counts=c);" \
    "f = glu(x=h); o = grouped_matmul(x=f, w=d, counts=c); y = moe_unpermute(x=o, rows=r, "   \
    "weights=g)"
#define ATTENTION(dtype, queries, heads, width, grad)                                          \
    "q: " dtype "[1," #queries "," #heads "," #width "]" grad "; k: " dtype "[1,128,2," #width \
    "]" grad ";"                                                                               \
    "v: " dtype "[1,128,2," #width "]" grad "; o = attention(q=q, k=k, v=v, causal=true)"
#define LATENT(dtype, queries, grad) \
    "q: " dtype "[1," #queries ",16,576]" grad "; k: " dtype "[1,128,1,576]" grad ";"
#define SPARSE "i: i32[1,8,64] in 0..128; o = sparse_attention(q=q, k=k, v_dim=512, indices=i)"

static const spill_case cases[] = {
    {"gemm f32", "gemm ", LINEAR("f32", 64, 1024, "f32")},
    {"gemm bf16", "gemm ", LINEAR("bf16", 64, 1024, "bf16")},
    {"gemm gated", "gemm ", GATED(64)},
    {"gemm mxfp4", "gemm ", LINEAR("f32", 64, 1024, "mxfp4")},
    {"gemm fp8", "gemm ", LINEAR("f32", 64, 1024, "fp8b128")},
    {"gemm transposed w", "gemm ", TRANSPOSED(64, "bf16")},
    {"gemm transposed x", "gemm ",
     "x: f32[64,576]; dy: f32[64,128]; dw = linear_weight_gradient(dy=dy, x=x)"},
    {"gemv f32", "gemv ", LINEAR("f32", 1, 1024, "f32")},
    {"gemv gated", "gemv ", GATED(1)},
    {"gemv mxfp4", "gemv ", LINEAR("f32", 1, 1024, "mxfp4")},
    {"gemv fp8", "gemv ", LINEAR("f32", 1, 1024, "fp8b128")},
    {"gemv transposed", "gemv ", TRANSPOSED(1, "bf16")},
    {"gemv of 8 rows transposed", "gemv ", TRANSPOSED(8, "bf16")},
    {"gemv of 8 rows f32", "gemv ", LINEAR("f32", 8, 1024, "f32")},
    {"gemv of 8 rows gated", "gemv ", GATED(8)},
    {"gemv of 8 rows mxfp4", "gemv ", LINEAR("f32", 8, 1024, "mxfp4")},
    {"gemv of 8 rows fp8", "gemv ", LINEAR("f32", 8, 1024, "fp8b128")},
    {"experts bf16", "grouped grouped_combine ", EXPERTS(64, "bf16")},
    {"experts of one token mxfp4", "grouped grouped_combine ", EXPERTS(1, "mxfp4")},
    {"experts of one token fp8", "grouped grouped_combine ", EXPERTS(1, "fp8b128")},
    {"wide attention 64 f32", "attention attention_backward ",
     ATTENTION("f32", 128, 4, 64, " grad")},
    {"wide attention 128 bf16", "attention attention_backward ",
     ATTENTION("bf16", 128, 4, 128, " grad")},
    {"narrow attention 64 f32", "attention ", ATTENTION("f32", 1, 6, 64, "")},
    {"narrow attention 128 bf16", "attention ", ATTENTION("bf16", 1, 8, 128, "")},
    {"latent attention", "attention ",
     LATENT("f32", 1, "") "o = attention(q=q, k=k, v_dim=512, causal=true)"},
    {"wide sparse f32", "sparse sparse_backward sparse_scatter ", LATENT("f32", 8, " grad") SPARSE},
    {"wide sparse bf16", "sparse ", LATENT("bf16", 8, "") SPARSE},
    {"sparse of 32 heads", "sparse sparse_backward ",
     "q: f32[1,8,32,128] grad; k: f32[1,128,1,128] grad; v: f32[1,128,1,128] grad;"
     "i: i32[1,8,64] in 0..128; o = sparse_attention(q=q, k=k, v=v, indices=i)"},
    {"narrow sparse bf16", "sparse sparse_backward sparse_scatter ",
     "q: bf16[1,8,4,128] grad; k: bf16[1,128,1,128] grad; v: bf16[1,128,1,128] grad;"
     "i: i32[1,8,64] in 0..128; o = sparse_attention(q=q, k=k, v=v, indices=i)"},
    {"indexer", "indexer ",
     "q: f32[1,64,16,128]; k: f32[1,256,1,128]; w: f32[1,64,16];"
     "i = indexer(q=q, k=k, weights=w, top_k=64)"},
};

static const char *const machines[] = {
#ifdef __x86_64__
    "x86-64-v3", "x86-64-v4",
#endif
    "aarch64"};

/* What the last plan asked to have compiled. */
static struct {
    weft_recipe items[32];
    weft_cpu_recipe bytes[32];
    size_t count;
} recipes;

static weft_status note_recipe(const weft_target *target, const weft_recipe *recipe,
                               weft_bytes *image) {
    (void)target, (void)image;
    require(recipes.count < WEFT_COUNT(recipes.items));
    recipes.items[recipes.count] = *recipe;
    recipes.items[recipes.count].data =
        memcpy(&recipes.bytes[recipes.count], recipe->data, recipe->size);
    recipes.count++;
    return WEFT_OK;
}

static void find_recipes(const sketch *s, const char *arch) {
    weft_compiler compiler = weft_compiler_llvm;
    compiler.compile = note_recipe;
    weft_backend backend = weft_backend_cpu;
    backend.compiler = &compiler;
    sketch_plan p = {0};
    weft_context_options options = {.size = sizeof options, .target = "host", .strict = true};
    assert_ok(weft_context_create(&options, &p.context));
    assert_ok(weft_name_machine(arch, &p.context->target));
    p.context->target.processors = 2;
    p.context->cores = 1;
    p.context->backend = &backend;
    p.context->options.cache_dir = NULL;
    recipes.count = 0;
    assert_ok(sketch_compile_in_context(s, &p));
    sketch_plan_release(&p);
}

/* Says what is wrong with a kernel's loops, or "". */
static const char *faults_of(const char *name, const weft_machine *machine,
                             const weft_recipe *recipe) {
    weft_jit_job job = cross_job(machine, recipe);
    job.as_assembly = true;
    weft_bytes assembly = {0};
    assert_ok(weft_jit_run(&job, &assembly));
    name = text_of("%s, %s, %s", name, recipe->name, machine->arch);
    const char *folder = getenv("WEFT_TEST_ASSEMBLY"), *faults = "";
    FILE *kept = folder ? fopen(text_of("%s/%s.s", folder, name), "we") : NULL;
    if (kept)
        require(fputs(assembly.data, kept) >= 0 && fclose(kept) == 0);
    assembly_loop loops[MOST_LOOPS];
    size_t count = find_product_loops(assembly.data, loops);
    free(assembly.data);
    for (const assembly_loop *loop = loops; loop < loops + count; loop++)
        if (loop->spills)
            faults = text_of("%s\n%s: .LBB0_%ld has %d spills and reloads among %d multiply-adds",
                             faults, name, loop->header, loop->spills, loop->multiply_adds);
    return count ? faults : text_of("\n%s: no loop of products", name);
}

static const char *faults_on(const spill_case *row, const weft_machine *machine) {
    sketch s;
    sketch_parse(row->graph, &s);
    find_recipes(&s, machine->arch);
    sketch_release(&s);
    const char *faults = "";
    for (const char *kernel = row->kernels; *kernel; kernel = strchr(kernel, ' ') + 1) {
        const char *name = text_of("%.*s", (int)strcspn(kernel, " "), kernel);
        int found = 0;
        for (const weft_recipe *r = recipes.items; r < recipes.items + recipes.count; r++)
            if (strcmp(r->name, name) == 0)
                faults = text_of("%s%s", faults,
                                 faults_of(text_of("%s #%d", row->name, ++found), machine, r));
        if (!found)
            faults = text_of("%s\n%s does not use %s", faults, machine->arch, name);
    }
    return faults;
}

static void inner_loops_do_not_spill(void **state) {
    const char *faults = "";
    for (size_t i = 0; i < WEFT_COUNT(machines); i++)
        faults = text_of("%s%s", faults, faults_on(*state, weft_find_machine(machines[i])));
    if (*faults)
        fail_at(__FILE__, __LINE__, "%s", faults);
}

/* AVX-512 holds the largest tile that kernels allow, so it is not tried. */
static void too_large_a_tile_is_caught(void **state) {
    (void)state;
    for (size_t i = 0; i < WEFT_COUNT(machines); i++) {
        weft_machine machine = *weft_find_machine(machines[i]);
        if (machine.tuning.tile_vectors == CPU_MAX_TILE_VECTORS)
            continue;
        machine.tuning.tile_vectors *= 2;
        assert_contains(faults_on(&(spill_case){"too large", "gemm ", cases[0].graph}, &machine),
                        "spills and reloads");
    }
}

static void a_kernel_without_products_is_caught(void **state) {
    (void)state;
    const spill_case row = {"exponentials", "map ",
                            "x: f32[64,1024]; y = activation(x=x, function=silu)"};
    for (size_t i = 0; i < WEFT_COUNT(machines); i++)
        assert_contains(faults_on(&row, weft_find_machine(machines[i])), "no loop of products");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(too_large_a_tile_is_caught),
        cmocka_unit_test(a_kernel_without_products_is_caught),
    };
    return RUN_TABLE(cases, inner_loops_do_not_spill) + cmocka_run_group_tests(tests, NULL, NULL);
}
