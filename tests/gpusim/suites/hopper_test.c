/* The rules of single Hopper instructions and of tensor maps, each broken by a few lines of PTX. */
#include "suites/harness.h"

#include <stdio.h>

typedef struct map_request {
    CUtensorMapDataType type;
    cuuint32_t rank;
    size_t offset; /* Of the tensor within its allocation. */
    cuuint64_t sizes[2];
    cuuint64_t stride;
    cuuint32_t box[2];
    cuuint32_t step;
    CUtensorMapSwizzle swizzle;
} map_request;

#define HALF CU_TENSOR_MAP_DATA_TYPE_FLOAT16
#define WIDE CU_TENSOR_MAP_SWIZZLE_128B

static const map_request usual_map = {HALF, 2, 0, {64, 16}, 128, {64, 8}, 1, WIDE};

/* The tensor has 2,048 bytes of ones. */
static CUresult encode(void *map, const map_request *asked) {
    CUdeviceptr tensor = allocate(2048);
    assert_cuda(cuMemsetD16(tensor, 0x3C00, 1024));
    return cuTensorMapEncodeTiled(
        map, asked->type, asked->rank, (void *)(uintptr_t)(tensor + asked->offset), asked->sizes,
        &asked->stride, asked->box, (cuuint32_t[]){1, asked->step}, CU_TENSOR_MAP_INTERLEAVE_NONE,
        asked->swizzle, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

typedef struct bad_map {
    const char *report;
    map_request request;
} bad_map;

static const bad_map bad_maps[] = {
    {"rank cannot be 6", {HALF, 6, 0, {64, 16}, 128, {64, 8}, 1, WIDE}},
    {"not aligned to 16", {HALF, 2, 8, {64, 16}, 128, {64, 8}, 1, WIDE}},
    {"cannot have size 0", {HALF, 2, 0, {64, 0}, 128, {64, 8}, 1, WIDE}},
    {"size 4294967297", {HALF, 2, 0, {64, (1ull << 32) + 1}, 128, {64, 8}, 1, WIDE}},
    {"stride of 136 bytes", {HALF, 2, 0, {64, 16}, 136, {64, 8}, 1, WIDE}},
    {"stride of 1099511627776", {HALF, 2, 0, {64, 16}, 1ull << 40, {64, 8}, 1, WIDE}},
    {"box side of 257", {HALF, 2, 0, {64, 16}, 128, {64, 257}, 1, WIDE}},
    {"element stride of 9", {HALF, 2, 0, {64, 16}, 128, {64, 8}, 9, WIDE}},
    {"not a multiple of 16", {HALF, 2, 0, {64, 16}, 128, {12, 8}, 1, WIDE}},
    {"exceeds the swizzle's 128", {HALF, 2, 0, {64, 16}, 128, {72, 8}, 1, WIDE}},
    {"does not exist",
     {CU_TENSOR_MAP_DATA_TYPE_16U4_ALIGN8B, 2, 0, {64, 16}, 128, {64, 8}, 1, WIDE}},
};

static void is_an_invalid_value(void **state) {
    const bad_map *row = *state;
    CUtensorMap map;
    sim->set("ARCH", "90");
    assert_int_equal(encode(&map, &row->request), CUDA_ERROR_INVALID_VALUE);
    assert_reported(row->report);
}

static void a_map_needs_alignment_and_the_card(void **state) {
    (void)state;
    CUtensorMap maps[2];
    assert_int_equal(encode(maps, &usual_map), CUDA_ERROR_NOT_SUPPORTED);
    sim->set("ARCH", "90");
    assert_cuda(encode((char *)maps + 64, &usual_map));
    assert_int_equal(encode((char *)maps + 32, &usual_map), CUDA_ERROR_INVALID_VALUE);
}

/* One warpgroup. `bar` expects one arrival, `first` is thread 0, `desc` describes `tile`, and the
 * kernel's result is thread 0's `r`. */
static const char frame[] =
    ".version 9.0\n.target sm_90a\n.address_size 64\n"
    ".entry test(.param .align 64 .b8 map_bytes[128], .param .u64 out) .maxnreg 64 {\n"
    ".shared .align 1024 .b8 tile[8192]; .shared .align 8 .b8 bar[8]; .local .align 64 .b8 "
    "own[128];\n"
    ".reg .pred first, p; .reg .b32 t, r, a, d<8>; .reg .b64 map, desc, at;\n"
    "mov.u32 t, %%tid.x; setp.eq.u32 first, t, 0; mov.b64 map, map_bytes; cvta.param.u64 map, "
    "map;\n"
    "mov.u64 desc, tile; shr.u64 desc, desc, 4; or.b64 desc, desc, 0x4000004000000000;\n"
    "@first mbarrier.init.shared.b64 [bar], 1; fence.proxy.async; bar.sync 0;\n"
    "%s\n"
    "ld.param.u64 at, [out]; @first st.global.b32 [at], r; }";

static CUresult run_lines(const char *lines, const map_request *request, CUdeviceptr out) {
    char ptx[4096];
    CUmodule module;
    CUtensorMap map;
    sim->set("ARCH", "90");
    snprintf(ptx, sizeof ptx, frame, lines);
    assert_cuda(encode(&map, request));
    CUresult loaded = cuModuleLoadData(&module, ptx);
    if (loaded != CUDA_SUCCESS)
        return loaded;
    assert_cuda(cuLaunchKernel(function_of(module, "test"), 1, 1, 1, 128, 1, 1, 0, NULL,
                               (void *[]){&map, &out}, NULL));
    return cuCtxSynchronize();
}

#define COPY(to, corner)                                                                      \
    "@first cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [" to \
    "], [map, {" corner "}], [bar];"
#define LOAD(to, corner) \
    "@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], 1024;" COPY(to, corner)
#define STORE(corner) \
    "@first cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {" corner "}], [tile];"
#define WAIT "{ again: mbarrier.try_wait.parity.shared.b64 p, [bar], 0; @!p bra again; }"
#define ARRIVE "@first mbarrier.arrive.shared.b64 _, [bar];"
#define READ "ld.shared.b32 r, [tile];"
#define FENCE "wgmma.fence.sync.aligned;"
#define PRODUCT(a)                                                                                 \
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {d0, d1, d2, d3}, {" a ", " a ", " a ", " a \
    "}, desc, 0, 1, 1, 0;"
#define COMMIT "wgmma.commit_group.sync.aligned;"
#define FINISH(left) "wgmma.wait_group.sync.aligned " #left ";"
#define ONES_READY LOAD("tile", "0, 0") WAIT "mov.b32 a, 0x3C003C00;" FENCE
#define LANE_1_WRITES "setp.eq.u32 p, t, 1; @p st.shared.b32 [tile], 7;"

enum { TWO_ONES = 0x3C003C00, SIXTEEN = 0x41800000 };

typedef struct answer {
    const char *name;
    const char *lines;
    uint32_t result;
} answer;

static const answer answers[] = {
    {"a load lands at its wait", LOAD("tile", "0, 0") WAIT READ, TWO_ONES},
    {"before the tensor is zero", LOAD("tile", "-8, 0") WAIT READ, 0},
    {"and it then begins", LOAD("tile", "-8, 0") WAIT "ld.shared.b32 r, [tile + 16];", TWO_ONES},
    {"a box may miss the tensor", LOAD("tile", "0, 99") WAIT READ, 0},
    {"a sum may be moved in flight", ONES_READY PRODUCT("a") "mov.b32 r, d0;" COMMIT FINISH(0),
     SIXTEEN},
    {"an older group is over", ONES_READY PRODUCT("a") COMMIT COMMIT FINISH(1) "add.u32 r, d0, 0;",
     SIXTEEN},
    {"one lane arrives for its warp", LANE_1_WRITES "bar.warp.sync -1;" ARRIVE WAIT READ, 7},
    {"lanes wait for a sleeping mate",
     "setp.eq.u32 p, t, 127; @p mbarrier.arrive.shared.b64 _, [bar]; @!first bra rest;" WAIT
     "rest: shfl.sync.idx.b32 r, t, 9, 31, -1;",
     9},
    {"a try may fail for good",
     "mbarrier.try_wait.parity.shared.b64 p, [bar], 0; selp.b32 r, 1, 2, p;", 2},
    {"the race clock may wrap with a load in flight",
     LOAD("tile", "0, 0") "mov.b32 a, 0; spin: bar.warp.sync -1; add.u32 a, a, 1;"
                          "setp.lt.u32 p, a, 140000; @p bra spin;" WAIT READ,
     TWO_ONES},
    {"one lane is elected", "elect.sync _|p, -1; vote.sync.ballot.b32 r, p, -1; popc.b32 r, r;", 1},
};

static void gives_the_known_answer(void **state) {
    const answer *row = *state;
    CUdeviceptr out = allocate(sizeof(uint32_t));
    assert_cuda(run_lines(row->lines, &usual_map, out));
    assert_words_equal(out, 1, row->result);
}

static void a_load_in_flight_reads_as_poison(void **state) {
    (void)state;
    CUdeviceptr out = allocate(sizeof(uint32_t));
    sim->set("RACES", "0");
    assert_cuda(run_lines("@first st.shared.b32 [tile], 0;" LOAD("tile", "0, 0") READ WAIT,
                          &usual_map, out));
    assert_words_equal(out, 1, UINT32_MAX);
}

static void a_map_may_not_reach_beyond_its_allocation(void **state) {
    (void)state;
    map_request tall = usual_map;
    tall.sizes[1] = 17;
    assert_int_equal(run_lines(LOAD("tile", "0, 12") WAIT, &tall, allocate(4)),
                     CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_reported("of an allocation of 2048 bytes");
}

typedef struct bug {
    const char *report;
    CUresult code;
    const char *lines;
} bug;

#define PROTOCOL CUDA_ERROR_LAUNCH_FAILED
#define ILLEGAL CUDA_ERROR_ILLEGAL_INSTRUCTION
#define REFUSED CUDA_ERROR_INVALID_PTX

static const bug bugs[] = {
    {"has a copy to it in flight", PROTOCOL, LOAD("tile", "0, 0") "bar.sync 0;" READ WAIT},
    {"read it, with no barrier", PROTOCOL, "@!first " READ LOAD("tile", "0, 0") WAIT},
    {"thread 1 wrote it", PROTOCOL, LANE_1_WRITES ARRIVE WAIT READ},
    {"no fence.proxy.async", PROTOCOL, LANE_1_WRITES "bar.sync 0;" FENCE PRODUCT("0")},
    {"a wgmma of warpgroup 0 may still", PROTOCOL,
     ONES_READY PRODUCT("a") COMMIT "bar.sync 0;" LANE_1_WRITES},
    {"a TMA load on mbarrier number 0 has a copy", PROTOCOL,
     LOAD("tile + 1024", "0, 0") COPY("tile", "0, 0") WAIT READ},
    {"in flight when the block ends", PROTOCOL, LOAD("tile", "0, 0")},
    {"more arrivals than", PROTOCOL, LOAD("tile", "0, 0") ARRIVE},
    {"has been overwritten", PROTOCOL, "@first st.shared.b32 [bar], 0;" ARRIVE},
    {"reads the accumulator", PROTOCOL, ONES_READY PRODUCT("a") FINISH(0) "add.u32 r, d0, 0;"},
    {"reads the accumulator", PROTOCOL,
     ONES_READY PRODUCT("a") "mov.b32 d7, d0;" COMMIT FINISH(1) "add.u32 r, d7, 0;"},
    {"overwrites a register", PROTOCOL, ONES_READY PRODUCT("a") COMMIT "add.u32 a, t, 0;"},
    {"no wgmma.fence since", PROTOCOL, ONES_READY "add.u32 r, t, 0; mov.b32 a, r;" PRODUCT("a")},
    {"accumulator of a different wgmma", PROTOCOL,
     ONES_READY PRODUCT("a") "wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16 "
                             "{d0, d1, d2, d3, d4, d5, d6, d7}, desc, desc, 1, 1, 1, 0, 0;"},
    {"warp 1, lanes 0xffffffff, at", CUDA_ERROR_LAUNCH_TIMEOUT,
     FENCE "setp.lt.u32 p, t, 96; @p " PRODUCT("0")},
    {"different descriptors", ILLEGAL, "@first add.u64 desc, desc, 2;" FENCE PRODUCT("0")},
    {"has no swizzle", ILLEGAL, "and.b64 desc, desc, 0xFFFFFFFFFF;" FENCE PRODUCT("0")},
    {"bytes of shared memory", CUDA_ERROR_ILLEGAL_ADDRESS,
     "add.u64 desc, desc, 512;" FENCE PRODUCT("0")},
    {"not a multiple of 1024", CUDA_ERROR_MISALIGNED_ADDRESS, LOAD("tile + 512", "0, 0")},
    {"multiple of 16 bytes", ILLEGAL, LOAD("tile", "3, 0")},
    {"negative coordinate", ILLEGAL, STORE("0, -1")},
    {"__grid_constant__", CUDA_ERROR_INVALID_ADDRESS_SPACE,
     "cvta.local.u64 map, own;" STORE("0, 0")},
    {"has rank 2", ILLEGAL,
     "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [map, {0}], [tile];"},
    {"wrong way from 64", ILLEGAL, "setmaxnreg.inc.sync.aligned.u32 56;"},
    {"cannot have 60 registers", REFUSED, "setmaxnreg.dec.sync.aligned.u32 60;"},
    {"unknown shape", REFUSED, "wgmma.mma_async.sync.aligned.m64n12k16.f32.f16.f16 {d0};"},
    {"combination of types", REFUSED, "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.bf16 {d0};"},
    {"unknown modifier", REFUSED, "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add;"},
};

static void is_caught(void **state) {
    const bug *row = *state;
    assert_int_equal(run_lines(row->lines, &usual_map, allocate(sizeof(uint32_t))), row->code);
    assert_reported(row->report);
    assert_reported("PTX line 10");
}

static void stmatrix_conflicts_are_counted(void **state) {
    (void)state;
    assert_cuda(run_lines("and.b32 a, t, 7; shl.b32 a, a, 7; mov.b32 r, tile; add.u32 a, a, r;"
                          "stmatrix.sync.aligned.m8n8.x1.shared.b16 [a], {r};",
                          &usual_map, allocate(4)));
    assert_int_equal(sim->counters(0).bank_conflicts, 4 * 7);
}

static void mma_sums_can_be_made_wrong(void **state) {
    (void)state;
    /* Sixteen products of f16 ones, and then 32 of 8-bit ones. */
    const char *lines =
        "mov.b32 a, 0x3C003C00; mov.b32 d0, 0; mov.b32 d4, 0x38383838; mov.b32 d5, 0x3C3C3C3C;"
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {d0, d1, d2, d3}, {a, a, a, a}, {a, a}, "
        "{d0, d0, d0, d0}; mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32 {d0, d1, d2, d3}, "
        "{d4, d4, d4, d4}, {d5, d5}, {d0, d1, d2, d3}; cvt.rni.s32.f32 r, d0;";
    CUdeviceptr out = allocate(sizeof(uint32_t));
    assert_cuda(run_lines(lines, &usual_map, out));
    assert_words_equal(out, 1, 48);
    assert_int_equal(sim->counters(0).tensor_instructions, 4 * 3);
    assert_int_equal(sim->counters(0).fp8_instructions, 4);
    sim->set("WRONG_SUMS", "mma");
    assert_cuda(run_lines(lines, &usual_map, out));
    assert_words_equal(out, 1, 24);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_map_needs_alignment_and_the_card),
        DEVICE_TEST(a_load_in_flight_reads_as_poison),
        DEVICE_TEST(a_map_may_not_reach_beyond_its_allocation),
        DEVICE_TEST(stmatrix_conflicts_are_counted),
        DEVICE_TEST(mma_sums_can_be_made_wrong),
    };
    return RUN_ROWS(bad_maps, is_an_invalid_value) + RUN_ROWS(answers, gives_the_known_answer) +
           RUN_ROWS(bugs, is_caught) + cmocka_run_group_tests(tests, NULL, NULL);
}
