/* Running as one of several processes that mpirun or srun has launched. */
#include "command.h"

#include <weft/safetensors.h>

void find_launch(cli_job *job) {
    weft_world_launched(&job->rank, &job->processes);
    if (job->processes <= 1)
        return;
    say_as_rank(job->rank);
    if (job->rank > 0)
        discard_output();
}

static weft_status fit_ranks_to_processes(cli_job *job) {
    long long ranks = job->args.ranks, groups = job->args.data_groups ? job->args.data_groups : 1;
    if (job->processes % groups)
        return MISUSE(job,
                      "--dp is %lld, which does not divide the %d processes that were launched",
                      groups, job->processes);
    job->args.ranks = job->processes / groups;
    if (ranks && ranks != job->args.ranks)
        return MISUSE(job, "%s is %lld, but %d processes were launched, and each is one rank",
                      groups > 1 ? "--cp times --dp" : "--cp", ranks * groups, job->processes);
    return WEFT_OK;
}

weft_status join_processes(cli_job *job) {
    if (job->processes == 1)
        return WEFT_OK;
    weft_status status = fit_ranks_to_processes(job);
    if (status)
        return status;
    weft_world_options options = {
        .size = sizeof options, .start_mpi = true, .timeout = job->args.timeout};
    status = weft_world_join(&options, &job->world);
    job->stranded = weft_status_code(status) == WEFT_E_TIMEOUT;
    if (status)
        return weft_status_wrap(status, "launched as %d processes", job->processes);
    if (weft_world_size(job->world) == job->processes && weft_world_rank(job->world) == job->rank)
        return WEFT_OK;
    return weft_status_new(WEFT_E_UNAVAILABLE,
                           "launched as %d processes, but MPI sees %d: the launcher must belong to "
                           "the MPI that weft was built with (srun may need --mpi=pmix)",
                           job->processes, weft_world_size(job->world));
}

weft_status leave_processes(cli_job *job, weft_status outcome) {
    weft_status status = weft_world_leave(job->world, outcome);
    job->world = NULL;
    job->stranded |= weft_status_code(status) == WEFT_E_TIMEOUT;
    return status;
}

weft_status write_results(const cli_job *job, const weft_tensor *tensors, size_t count) {
    return job->rank == 0 ? weft_safetensors_save(job->args.output, tensors, count) : WEFT_OK;
}
