/* Graphs. A launch queues a copy of every node: branch 0 on the caller's stream and the others on
 * streams of their own, so that a missing dependency still shows. */
#include "driver/capture.h"

struct CUgraph_st {
    sim_handle handle;
    sim_recording *recording;
};

struct CUgraphExec_st {
    sim_handle handle;
    sim_recording *recording;
    CUstream streams[SIM_MAX_BRANCHES];
    sim_mark last_launch_ends;
};

void sim_release_recording(sim_recording *recording) {
    if (--recording->references > 0)
        return;
    for (size_t i = 0; i < recording->nodes.count; i++) {
        const sim_node *node = &recording->nodes.items[i];
        (node->foreign ? node->foreign->release : free)(node->data);
    }
    free(recording->nodes.items);
    free(recording);
}

CUgraph sim_new_graph(sim_recording *recording, CUcontext context) {
    CUgraph graph = sim_new_handle(SIM_GRAPH, sizeof *graph, context);
    graph->recording = recording;
    recording->references++;
    return graph;
}

static CUresult use_graph(CUgraph graph) {
    SIM_REQUIRE(sim_is_valid(graph, SIM_GRAPH), INVALID_VALUE, "the graph is null or destroyed");
    return CUDA_SUCCESS;
}

static CUresult use_executable(CUgraphExec executable) {
    SIM_REQUIRE(sim_is_valid(executable, SIM_EXECUTABLE), INVALID_VALUE,
                "the executable graph is null or destroyed");
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuGraphInstantiate(CUgraphExec *phGraphExec, CUgraph hGraph,
                                       unsigned long long flags) {
    SIM_ENTER(CONTEXT);
    SIM_REQUIRE_POINTER(phGraphExec);
    SIM_TRY(use_graph(hGraph));
    const unsigned long long harmless = CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH |
                                        CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY;
    SIM_REQUIRE(!(flags & ~harmless), INVALID_VALUE, "flags %llu are not simulated", flags);
    CUcontext context = hGraph->handle.context;
    CUgraphExec executable = sim_new_handle(SIM_EXECUTABLE, sizeof *executable, context);
    executable->recording = hGraph->recording;
    executable->recording->references++;
    for (uint32_t branch = 1; branch < executable->recording->branches; branch++) {
        executable->streams[branch] = sim_new_stream(context);
        executable->streams[branch]->non_blocking = true;
        executable->streams[branch]->handle.is_internal = true;
    }
    *phGraphExec = executable;
    return CUDA_SUCCESS;
}

static CUresult follow_last_launch(CUgraphExec executable, CUstream *stream) {
    SIM_TRY(use_executable(executable));
    SIM_TRY(sim_use_stream(stream));
    SIM_TRY(sim_forbid_captured_stream(*stream));
    SIM_REQUIRE(executable->handle.context == sim_context(), INVALID_VALUE,
                "the graph belongs to another context");
    sim_enqueue_wait(*stream, executable->last_launch_ends);
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuGraphUpload(CUgraphExec hGraphExec, CUstream hStream) {
    SIM_ENTER(CONTEXT);
    return follow_last_launch(hGraphExec, &hStream);
}

SIM_EXPORT CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
    SIM_ENTER(CONTEXT);
    SIM_TRY(follow_last_launch(hGraphExec, &hStream));
    const sim_recording *recording = hGraphExec->recording;
    sim_mark *ends = sim_alloc(recording->nodes.count * sizeof *ends);
    for (size_t i = 0; i < recording->nodes.count; i++) {
        const sim_node *node = &recording->nodes.items[i];
        CUstream stream = node->branch ? hGraphExec->streams[node->branch] : hStream;
        if (node->run)
            sim_enqueue(stream, node->run, memcpy(sim_alloc(node->bytes), node->data, node->bytes));
        else if (node->foreign)
            node->foreign->replay(node->data, stream);
        else if (node->waits)
            sim_enqueue_wait(stream, ends[node->awaited]);
        ends[i] = sim_stream_end(stream);
    }
    free(ends);
    hGraphExec->last_launch_ends = sim_stream_end(hStream);
    sim_counters(sim_context()->device)->graph_launches++;
    return CUDA_SUCCESS;
}

/* Launches already queued still run. */
SIM_EXPORT CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
    SIM_ENTER(INIT);
    SIM_TRY(use_executable(hGraphExec));
    sim_release_recording(hGraphExec->recording);
    hGraphExec->handle.kind = 0;
    return CUDA_SUCCESS;
}

SIM_EXPORT CUresult cuGraphDestroy(CUgraph hGraph) {
    SIM_ENTER(INIT);
    SIM_TRY(use_graph(hGraph));
    sim_release_recording(hGraph->recording);
    hGraph->handle.kind = 0;
    return CUDA_SUCCESS;
}
