// Inline PTX for the test kernels.
constexpr unsigned all_lanes = 0xFFFFFFFF;

__device__ unsigned shared_address(const void *pointer) {
    return unsigned(__cvta_generic_to_shared(pointer));
}

__device__ void copy_async(void *to, const void *from, int source_bytes = 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
                 :
                 : "r"(shared_address(to)), "l"(from), "r"(source_bytes)
                 : "memory");
}

__device__ void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int InFlight> __device__ void wait_for_copies() {
    asm volatile("cp.async.wait_group %0;" : : "n"(InFlight) : "memory");
}

__device__ void named_sync(int id, int threads) {
    asm volatile("bar.sync %0, %1;" : : "r"(id), "r"(threads) : "memory");
}

__device__ void named_arrive(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" : : "r"(id), "r"(threads) : "memory");
}

__device__ uint4 load_matrices(const void *row) {
    uint4 tiles;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(tiles.x), "=r"(tiles.y), "=r"(tiles.z), "=r"(tiles.w)
                 : "r"(shared_address(row))
                 : "memory");
    return tiles;
}

// The product of two matrices that hold one f16 pair everywhere.
__device__ float multiply_filled(unsigned pair) {
    float4 sum = {0, 0, 0, 0};
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
                 : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
                 : "r"(pair));
    return sum.x;
}
