/* Statements written by hand: corner cases with known answers, and what must be refused. */
#include "suites/harness.h"

#include <stdio.h>

/* The statement may set h, r, d or p, which start as zero; the result is their union. */
static CUresult load_statement(CUmodule *module, const char *target, const char *statement) {
    char ptx[2048];
    snprintf(ptx, sizeof ptx,
             ".version 9.0\n.target %s\n.address_size 64\n"
             ".entry test(.param .u64 out) {\n"
             ".reg .b16 h, g; .reg .b32 r, s; .reg .b64 d, e; .reg .pred p, q;\n"
             ".local .align 16 .b8 frame[16]; .shared .align 16 .b8 tile[16];\n"
             "mov.b16 h, 0; mov.b32 r, 0; mov.b64 d, 0; mov.pred p, 0;\n"
             "%s\n"
             "cvt.u64.u16 e, h; or.b64 d, d, e; cvt.u64.u32 e, r; or.b64 d, d, e;\n"
             "@p or.b64 d, d, 1; ld.param.u64 e, [out]; st.global.b64 [e], d;\n}",
             target, statement);
    return cuModuleLoadData(module, ptx);
}

typedef struct answer {
    const char *statement;
    uint64_t result;
} answer;

static const answer answers[] = {
    {"shl.b32 r, 1, 32;", 0},
    {"shr.s32 r, -8, 99;", 0xFFFFFFFF},
    {"shr.s16 h, -8, 1;", 0xFFFC},
    {"shf.l.clamp.b32 r, 0x12345678, 0xFF, 40;", 0x12345678},
    {"bfe.s32 r, 0xF80, 4, 8;", 0xFFFFFFF8},
    {"bfe.s32 r, 0x80000000, 28, 8;", 0xFFFFFFF8},
    {"bfe.u32 r, 0x80000000, 28, 8;", 8},
    {"bfe.s64 d, -1, 4, 0;", 0},
    {"bfi.b32 r, 0xFFF, 0x11111111, 8, 8;", 0x1111FF11},
    {"bfind.s32 r, -5;", 2},
    {"bfind.shiftamt.u64 r, 1;", 63},
    {"brev.b32 r, 0x13;", 0xC8000000},
    {"fns.b32 r, 0xAAAAAAAA, 3, 2;", 5},
    {"prmt.b32 r, 0x00008001, 0x44, 0x4901;", 0x44FF0180},
    {"lop3.b32 r, 0xF0, 0xCC, 0xAA, 0x6A;", 0x6A},
    {"dp4a.s32.u32 r, 0xFF02, 0xFF03, 1000;", 751},
    {"mul24.lo.s32 r, 0xFFFFFF, 3;", 0xFFFFFFFD},
    {"sad.s32 r, -3, 4, 10;", 17},
    {"add.sat.s32 r, 0x7FFFFFFF, 5;", 0x7FFFFFFF},
    {"div.s32 r, 0x80000000, -1;", 0x80000000},
    {"sub.cc.u32 s, 0, 1; subc.u32 r, 5, 1;", 3},
    {"mul.wide.s16 r, -2, 0x4000;", 0xFFFF8000},
    {"cvt.sat.u8.s32 r, 300;", 255},
    {"cvt.sat.s8.s32 r, -300;", 0xFFFFFF80},
    {"cvt.s32.s8 r, 0x180;", 0xFFFFFF80},
    {"mov.b64 d, {1, 2, 3, 4};", 0x0004000300020001},
    {"mov.b32 {_, h}, 0x12345678;", 0x1234},
    {"setp.lt.and.s32 q|p, 2, 1, 1;", 1},
    {"setp.equ.f32 p, 0f7FC00000, 0f3F800000;", 1},
    {"setp.hi.u32 p, -1, 1;", 1},
    {"set.lt.f32.s32 r, -1, 1;", 0x3F800000},
    {"set.gt.f16x2.f16x2 r, 0x40003C00, 0x3C004000;", 0x3C000000},
    {"testp.subnormal.f32 p, 0f00000001;", 1},
    {"add.ftz.f32 r, 0f80000001, 0f80000000;", 0x80000000},
    {"add.f32 r, 0f7F800000, 0fFF800000;", 0x7FFFFFFF},
    {"mul.sat.f32 r, 2.0, 0.75;", 0x3F800000},
    {"min.f32 r, 0f00000000, 0f80000000;", 0x80000000},
    {"max.NaN.f32 r, 0f7FC00000, 1.0;", 0x7FFFFFFF},
    {"cvt.rn.bf16.f32 h, 0f3F808000;", 0x3F80},
    {"cvt.rn.bf16.f32 h, 0f3F818000;", 0x3F82},
    {"cvt.rz.bf16.f32 h, 0f7F7FFFFF;", 0x7F7F},
    {"cvt.rn.bf16x2.f32 r, 1.0, -2.0;", 0x3F80C000},
    {"cvt.rn.relu.f16x2.f32 r, -1.0, 2.0;", 0x00004000},
    {"cvt.rn.satfinite.f16.f32 h, 1e9;", 0x7BFF},
    {"cvt.rp.f16.f32 h, 1e-20;", 1},
    {"cvt.rm.f16.s32 h, -2049;", 0xE801},
    {"cvt.rna.tf32.f32 r, 0f3F801000;", 0x3F802000},
    {"cvt.rn.satfinite.e4m3x2.f32 h, 1000.0, -0.001953125;", 0x7E81},
    {"cvt.rn.satfinite.e4m3x2.f32 h, 17.0, 19.0;", 0x585A},
    {"cvt.rn.satfinite.e4m3x2.f32 h, 0f7FC00000, 0fFF800000;", 0x7FFE},
    {"cvt.rn.f16x2.e5m2x2 r, 0xFC7F;", 0xFC007FFF},
    {"cvt.rn.satfinite.e5m2x2.f16x2 h, 0x7C003C00;", 0x7B3C},
    {"cvt.rn.f16x2.e4m3x2 r, 0x7E01;", 0x5F001800},
    /* 1.5 * (1 + 2^-7) is a tie, which an addend of -2^-100 must still break. */
    {"fma.rn.bf16x2 r, 0x3FC03FC0, 0x3F813F81, 0x8D800000;", 0x3FC13FC2},
    {"mul.bf16x2 r, 0x40004040, 0xBF804000;", 0xC00040C0},
    {"max.f16x2 r, 0x7FFF3C00, 0xC0004000;", 0xC0004000},
    {"neg.bf16 h, 0x3F80;", 0xBF80},
    {"st.local.v4.u8 [frame], {1, 2, 0x83, 4}; ld.local.v2.s8 {_, d}, [frame + 2];", 4},
    {"st.shared.b16 [tile], 0x8001; ld.shared.s16 d, [tile];", 0xFFFFFFFFFFFF8001},
    {"st.b32 [tile], 7; cvta.shared.u64 e, tile; atom.inc.u32 s, [e], 7; ld.b32 r, [e];", 0},
    {"st.shared.b32 [tile], 5; red.shared.min.s32 [tile], -2; ld.shared.b32 r, [tile];",
     0xFFFFFFFE},
    {"st.b32 [tile], 0x3C00; red.add.noftz.f16x2 [tile], 0x40003C00; ld.b32 r, [tile];",
     0x40004000},
    {"mov.b32 s, 1; L: .branchtargets A, B; brx.idx s, L; A: add.s32 r, r, 1; B: add.s32 r, r, 2;",
     2},
    {"{ .reg .b32 r; mov.b32 r, 1; bra A; A: } { bra A; mov.b32 r, 9; A: add.s32 r, r, 4; }", 4},
    /* Poison. */
    {"mov.b32 r, s;", 0xFFFFFFFF},
    {"ld.shared.b32 r, [tile];", 0xFFFFFFFF},
    {"ld.local.b32 r, [frame];", 0xFFFFFFFF},
    {"ld.param.u64 e, [out]; ld.global.b32 r, [e];", 0xFFFFFFFF},
};

static void gives_the_known_answer(void **state) {
    const answer *row = *state;
    CUmodule module;
    uint64_t result;
    sim->set("ARCH", "90");
    assert_cuda(load_statement(&module, "sm_90", row->statement));
    CUdeviceptr out = allocate(sizeof result);
    assert_cuda(run_kernel(function_of(module, "test"), 1, 1, out, 0));
    assert_cuda(cuMemcpyDtoH(&result, out, sizeof result));
    assert_int_equal(result, row->result);
    assert_cuda(cuModuleUnload(module));
}

typedef struct refusal {
    const char *statement;
    const char *reason;
} refusal;

static const refusal refusals[] = {
    {"wgmma.fence.sync.aligned;", "needs sm_90a"},
    {"mbarrier.init.shared.b64 [tile], 1;", "needs sm_90"},
    {"stmatrix.sync.aligned.m8n8.x1.shared.b16 [tile], {r};", "needs sm_90"},
    {"cp.async.bulk.commit_group;", "needs sm_90"},
    {"fence.proxy.alias;", "unknown modifier"},
    {"mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {r,r,r,r}, {r,r}, {r}, {r,r,r,r};",
     "unknown instruction"},
    {"ld.shared::cluster.b32 r, [tile];", "unknown modifier .shared::cluster"},
    {"prmt.b32.f4e r, r, r, r;", "unknown modifier .f4e"},
    {"add.s32.s32 r, r, r;", "unknown combination of types"},
    {"add.s64 d, r, r;", "does not suit"},
    {"add.s32 r, r, r, r;", "expected ;"},
    {"mov.b32 r, %clock;", "unknown operand %clock"},
    {"and.pred p, !p, q;", "negated operand"},
    {"bra nowhere;", "nowhere is not a label"},
    {"call elsewhere;", "elsewhere is not a function"},
    {"ld.param.b32 r, [out + 8];", "outside the parameter"},
    {"cp.async.cg.shared.global [tile], [d], 8;", "cannot have 8 bytes"},
    {"add.bf16 h, h, h;", "needs sm_90"},
    {"cvt.rn.f16x2.e4m3x2 r, h;", "needs sm_89"},
    {".shared .b8 big[49153]; mov.b32 r, big;", "48 KiB"},
    {".tex .u32 texture;", "unknown directive"},
};

static void is_refused_with_its_line(void **state) {
    const refusal *row = *state;
    CUmodule module;
    assert_int_equal(load_statement(&module, "sm_80", row->statement), CUDA_ERROR_INVALID_PTX);
    assert_reported("PTX line 8 ");
    assert_reported(row->reason);
}

static void unusable_images_are_refused(void **state) {
    (void)state;
    CUmodule module;
    assert_int_equal(cuModuleLoadData(&module, "\177ELF"), CUDA_ERROR_NO_BINARY_FOR_GPU);
    assert_int_equal(cuModuleLoadData(&module, ".version 9.1"), CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
    assert_int_equal(load_statement(&module, "sm_90a", ""), CUDA_ERROR_INVALID_PTX);
    assert_reported("does not run on sm_80");
    sim->set("ARCH", "90");
    assert_cuda(load_statement(&module, "sm_90a", ""));
    assert_int_equal(cuModuleLoadData(&module, ""), CUDA_ERROR_INVALID_PTX);
    assert_int_equal(load_statement(&module, "sm_80", "{"), CUDA_ERROR_INVALID_PTX);
    assert_reported("ends too soon");
}

static void recursion_is_refused(void **state) {
    (void)state;
    CUmodule module;
    const char *ptx = ".version 9.0\n.target sm_80\n.address_size 64\n"
                      ".func again() { call again; }\n.entry test() { call again; }";
    assert_int_equal(cuModuleLoadData(&module, ptx), CUDA_ERROR_INVALID_PTX);
    assert_reported("recursion");
}

int main(void) {
    const struct CMUnitTest tests[] = {DEVICE_TEST(unusable_images_are_refused),
                                       DEVICE_TEST(recursion_is_refused)};
    return RUN_ROWS(answers, gives_the_known_answer) +
           RUN_ROWS(refusals, is_refused_with_its_line) + cmocka_run_group_tests(tests, NULL, NULL);
}
