/* A graph file made ready to run on the tensors of --inputs. */
#ifndef WEFT_CLI_GRAPH_RUN_H
#define WEFT_CLI_GRAPH_RUN_H

#include "command.h"

#include <weft/safetensors.h>

typedef struct graph_run {
    weft_graph *graph;
    weft_safetensors *file;
    const weft_tensor *inputs;
    size_t input_count;
    weft_weights *weights;
    weft_plan *plan;
    weft_tensor *outputs;
    size_t output_count;
} graph_run;

/* Reads the graph, and the inputs if any were given. Release `run` after a failure too. */
weft_status read_graph(const cli_job *job, graph_run *run);

/* Makes the weights from the inputs. */
weft_status add_parameters(const cli_job *job, graph_run *run);

weft_compile_options graph_options(const cli_job *job, const graph_run *run);

/* For an error whose fault may lie in the graph or model, or in the inputs. */
weft_status name_both_files(const cli_job *job, weft_status status);

/* Reads, takes the parameters from the inputs, compiles, and makes room for the outputs. */
weft_status prepare_graph(cli_job *job, graph_run *run);

weft_status execute_graph(const cli_job *job, const graph_run *run);
void release_graph(graph_run *run);

#endif
