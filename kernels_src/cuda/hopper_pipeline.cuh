// The pipeline of every sm_90a kernel. A block stays on its multiprocessor for job after job. Its
// first warpgroup, the *producer*, plans each job and fills rings of tiles; the other two, the
// *consumers*, take over its registers and multiply.
//
// Warpgroups wait for each other only on a Barrier, whose waits are bounded.
#pragma once
#include "hopper_args.h"
#include "hopper_tile.cuh"

constexpr int consumers = 2, producer_warps = 4, consumer_warps = 4 * consumers;

template <class Own> struct HopperArgs {
    weft_cuda_hopper_head head;
    Own own;
};

extern __shared__ __align__(1024) char hopper_shared[];

// After it come where to report a stall, and the Barrier of the block's end.
constexpr int hopper_room = WEFT_CUDA_HOPPER_BYTES - 16;

DEVICE weft_cuda_fault *&stall_report() {
    return *reinterpret_cast<weft_cuda_fault **>(hopper_shared + hopper_room);
}

template <class Memory> DEVICE Memory &hopper_memory() {
    static_assert(sizeof(Memory) <= hopper_room);
    return *reinterpret_cast<Memory *>(hopper_shared);
}

DEVICE u32 shared_address(const void *pointer) {
    return u32(__cvta_generic_to_shared(pointer));
}

// Tells ptxas that a warp agrees on a value. It must know that of descriptors, and of the branches
// around products, or it waits for each product in turn.
DEVICE int uniform(int value) {
    return __shfl_sync(all_lanes, value, 0);
}

// 0 or 1, or -1 in the producer.
DEVICE int consumer_index() {
    return uniform(threadIdx.x / warpgroup) - 1;
}

// Lets `wgmma` and tensor copies see what ordinary stores and cp.async have written.
DEVICE void fence_async() {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

class Barrier {
    unsigned long long state;

  public:
    DEVICE u32 address() const {
        return shared_address(&state);
    }

    DEVICE void init(int arrivals) {
        asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals)
                     : "memory");
    }

    // One arrival for a whole warp.
    DEVICE void arrive() {
        __syncwarp();
        if (lane_index() == 0)
            asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
    }

    // The same. The block's first thread also announces the bytes that it will copy by a map.
    DEVICE void arrive_expecting(u32 bytes) {
        __syncwarp();
        if (lane_index() == 0)
            asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                         "r"(threadIdx.x == 0 ? bytes : 0)
                         : "memory");
    }

    // One arrival for each thread, once its cp.async have landed.
    DEVICE void arrive_after_copies() {
        asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address())
                     : "memory");
    }

    // A thread that waits for more than 8 seconds reports it and exits. Those that depend on it
    // then do the same, so the kernel ends, and unlike after a trap the context lives on.
    DEVICE void wait(u32 phase) const {
        asm volatile("{ .reg .pred p; .reg .b32 low, start, ticks; .reg .b64 wide;\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
                     "@p bra PASSED;\n"
                     "mov.u64 wide, %%globaltimer; mov.b64 {low, start}, wide;\n" // Ticks of 4.3 s.
                     "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;\n"
                     "@p bra PASSED;\n"
                     "mov.u64 wide, %%globaltimer; mov.b64 {low, ticks}, wide;\n"
                     "sub.u32 ticks, ticks, start; setp.le.u32 p, ticks, 2;\n"
                     "@p bra AGAIN;\n"
                     "ld.shared.u64 wide, [%2]; st.u64 [wide], %3;\n"
                     "wgmma.wait_group.sync.aligned 0; exit;\n" // Or ptxas serialises all products.
                     "PASSED: }" ::"r"(address()),
                     "r"(phase), "r"(shared_address(&stall_report())), "n"(int(WEFT_CUDA_STALLED))
                     : "memory");
    }
};

DEVICE Barrier &block_end() {
    return *reinterpret_cast<Barrier *>(&stall_report() + 1);
}

// A wait that passes at once. ptxas moves nothing across its loop, whereas it would move a wait for
// products ahead of the arithmetic that is meant to run beside them.
DEVICE void keep_order() {
    block_end().wait(1);
}

// The arrivals that fill a stage: those of the producer's warps, and of its threads' cp.async.
constexpr int gathered_arrivals = producer_warps + warpgroup;

// A place in two rounds of a ring.
template <int stages> struct Cursor {
    u32 count = 0;

    DEVICE u32 phase() const {
        return count >= stages;
    }
    DEVICE u32 stage() const {
        return count - phase() * stages;
    }

    // Returns the stage, and moves on.
    DEVICE u32 advance() {
        const u32 here = stage();
        count = count == 2 * stages - 1 ? 0 : count + 1;
        return here;
    }
};

// The barriers of some stages that are filled and emptied in turn. Each side has its own Cursor,
// and every warp that waits for a stage also arrives for it.
template <int stages> struct Ring {
    using Place = Cursor<stages>;
    Barrier full[stages], empty[stages];

    DEVICE void init(int fillers, int readers = consumer_warps) {
        NO_UNROLL for (int stage = 0; stage < stages; stage++) {
            full[stage].init(fillers);
            empty[stage].init(readers);
        }
    }

    DEVICE u32 acquire(Place &next) const {
        empty[next.stage()].wait(next.phase() ^ 1);
        return next.advance();
    }

    DEVICE u32 take(Place &next) const {
        full[next.stage()].wait(next.phase());
        return next.advance();
    }

    DEVICE void release(u32 stage) {
        empty[stage].arrive();
    }
};

// Makes the consumers take turns to start their products, so that one's softmax runs while the
// tensor cores work for the other.
struct Turns {
    Barrier of_consumer[consumers];

    DEVICE void init() {
        for (Barrier &barrier : of_consumer)
            barrier.init(consumer_warps / consumers);
    }

    // `phase` starts as 1 in the first consumer, and as 0 in the second.
    template <class Start> DEVICE void take(int consumer, u32 &phase, Start start) {
        of_consumer[consumer].wait(phase);
        phase ^= 1;
        start();
        of_consumer[consumer ^ 1].arrive();
    }
};

// Starts copying the box at these coordinates. What lies outside the tensor becomes zeros.
DEVICE void copy_box(u32 to, const weft_cuda_tensor_map &map, const Barrier &landed, int first,
                     int second, int third, int fourth) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to),
                 "l"(&map), "r"(landed.address()), "r"(first), "r"(second), "r"(third), "r"(fourth)
                 : "memory");
}

// Whether any thread of this warpgroup passes true. It is a barrier for them.
DEVICE bool any_in_warpgroup(bool mine) {
    u32 any;
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %1, 0; bar.red.or.pred p, %2, %3, p;"
                 "selp.u32 %0, 1, 0, p; }"
                 : "=r"(any)
                 : "r"(u32(mine)), "r"(1 + threadIdx.x / warpgroup), "n"(warpgroup)
                 : "memory");
    return any;
}

// What stands in for OwnBlock: one of a persistent block's jobs, which its producer plans.
struct ListedJob {
    u32 column, row, rows;
    static constexpr int planners = warpgroup;

    DEVICE u32 x() const {
        return column;
    }
    DEVICE u32 y() const {
        return row;
    }
    DEVICE u32 height() const {
        return rows;
    }
    static DEVICE void meet() {
        asm volatile("bar.sync 1, %0;" ::"n"(warpgroup) : "memory");
    }
    static DEVICE bool meet_any(bool mine) {
        return uniform(any_in_warpgroup(mine));
    }
    static DEVICE int agreed(int value) {
        return uniform(value);
    }
};

// Jobs come longest first, so every other round is dealt out backwards.
template <class Visit> DEVICE void each_job(const weft_cuda_hopper_head &head, Visit visit) {
    NO_UNROLL for (u32 job = blockIdx.x; job < head.width * head.height;
                   job = 2 * (job / gridDim.x + 1) * gridDim.x - 1 - job) {
        visit(ListedJob{job % head.width, job / head.width, head.height});
    }
}

// Runs the roles, after the first thread has set the barriers up. The block starts with 168
// registers for each thread, which the roles share out anew. Only `working_warps` produce.
template <int producer_registers, int working_warps = producer_warps, class Init, class Produce,
          class Consume>
DEVICE void specialise(const weft_cuda_hopper_head &head, Init init, Produce produce,
                       Consume consume) {
    constexpr int consumer_registers = (3 * 168 - producer_registers) / consumers / 8 * 8;
    if (threadIdx.x == 0) {
        stall_report() = head.fault;
        block_end().init(consumer_warps);
        init();
        fence_async();
    }
    __syncthreads();
    if (consumer_index() < 0) {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(producer_registers));
        if (working_warps < producer_warps && uniform(warp_index()) >= working_warps)
            return;
        produce();
        block_end().wait(0); // Its threads outlive their copies.
    } else {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(consumer_registers));
        consume();
        block_end().arrive();
    }
}
