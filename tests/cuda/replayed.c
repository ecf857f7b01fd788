#include "tests/cuda/replayed.h"

bool only_replayed(gpusim_counters counted, int runs) {
    return counted.graph_launches == (uint64_t)runs && counted.host_syncs == (uint64_t)runs &&
           counted.direct_launches == 0 && counted.direct_copies == 0 &&
           counted.pageable_bytes_uploaded == 0;
}

char take_launch_kind(int ranks) {
    const gpusim_api *simulator = gpusim_open();
    require(simulator);
    int replayed = 0, direct = 0;
    for (int rank = 0; rank < ranks; rank++) {
        gpusim_counters counted = simulator->counters(rank);
        replayed += only_replayed(counted, 1);
        direct += counted.graph_launches == 0 && counted.direct_launches > 0;
    }
    simulator->reset_counters();
    return (char)(replayed == ranks ? 'g' : direct == ranks ? 'd' : '?');
}

const char *launch_kinds(sketch *job, const sketch_plan *plan, int runs) {
    const char *kinds = "";
    tensor_list outputs;
    int ranks = weft_context_ranks(plan->context);
    take_launch_kind(ranks);
    for (int run = 0; run < runs; run++) {
        assert_ok(sketch_execute(job, plan, &outputs));
        kinds = text_of("%s%c", kinds, take_launch_kind(ranks));
        job_check(job, &outputs);
    }
    return kinds;
}
