#include "command.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <weft/hub.h>

/* A mistyped file name should not become a request to the hub. */
static bool looks_like_hub_id(const char *source) {
    const char *suffix = strrchr(source, '.');
    bool names_file =
        suffix && (strcmp(suffix, ".json") == 0 || strcmp(suffix, ".safetensors") == 0);
    return weft_hub_is_id(source) && !names_file;
}

weft_status locate(cli_job *job, bool needs_weights) {
    const arguments *args = &job->args;
    job->path = args->source;
    if (access(args->source, F_OK) == 0) {
        if (args->revision || args->refresh)
            return MISUSE(job, "--revision and --refresh are for hub ids, and %s is a path",
                          args->source);
        return WEFT_OK;
    }
    if (errno != ENOENT || !looks_like_hub_id(args->source))
        return weft_status_new(WEFT_E_NOT_FOUND, "%s: %s", args->source, strerror(errno));
    weft_hub_options options = {
        .size = sizeof options,
        .revision = args->revision,
        .refresh = args->refresh,
        .skip_weights = !needs_weights || args->checkpoint || args->random_seed >= 0,
        .progress = show_progress,
        .log = show_log,
        .user = job,
        .with_chat_files = args->out != NULL,
    };
    weft_status status = weft_hub_fetch(args->source, &options, &job->hub_folder);
    job->path = job->hub_folder;
    return weft_status_wrap(status, "not a path here, so taken as a hub id");
}

weft_status locate_either(cli_job *job, bool needs_weights, bool *is_model) {
    weft_status status = locate(job, needs_weights);
    if (!status)
        status = weft_model_probe(job->path, is_model);
    const arguments *args = &job->args;
    if (!status && !*is_model && (args->dtype || args->checkpoint || args->random_seed >= 0))
        say("warning: --dtype, --checkpoint and --random-weights have no effect on a graph");
    if (!status && !*is_model && args->fp8)
        say("warning: --fp8 has no effect on a graph, whose nodes have the attribute \"fp8\"");
    return status;
}

/* Someone who has a GPU wants to know why it stays idle. */
static void explain_idle_gpu(const cli_job *job) {
    const arguments *args = &job->args;
    bool automatic = !args->target && (!args->device || strcmp(args->device, "auto") == 0);
    if (!automatic || strcmp(weft_context_device(job->context), "cpu") != 0 ||
        access("/dev/nvidiactl", F_OK) != 0)
        return;
    char *offer = NULL;
    weft_status reason = weft_device_describe("cuda", &offer);
    if (reason)
        say("warning: using the CPU: %s", weft_status_message(reason));
    weft_status_free(reason);
    weft_free(offer);
}

weft_status check_writable(const cli_job *job, const char *path) {
    if (!path || job->rank > 0)
        return WEFT_OK;
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, "%s", path);
    struct stat info;
    bool exists = stat(path, &info) == 0;
    if (exists ? S_ISDIR(info.st_mode) : path[strlen(path) - 1] == '/')
        errno = EISDIR;
    else if ((exists || errno == ENOENT) &&
             access(exists && !S_ISREG(info.st_mode) ? path : dirname(folder), W_OK) == 0)
        return WEFT_OK;
    return weft_status_new(WEFT_E_IO, "%s: cannot write: %s", path, strerror(errno));
}

static weft_status check_trace_path(cli_job *job) {
    const char *path = job->args.trace;
    weft_status status = check_writable(job, path);
    if (status)
        job->args.trace = NULL;
    return status;
}

weft_status open_context(cli_job *job) {
    weft_status status = WEFT_OK;
    const arguments *args = &job->args;
    TRY(check_trace_path(job));
    weft_context_options options = {
        .size = sizeof options,
        .device = args->device,
        .target = args->target,
        .ranks = (int)args->ranks,
        .threads = (int)args->threads,
        .cp_mode = args->cp_mode,
        .disabled_passes = args->disabled_passes.texts,
        .disabled_pass_count = args->disabled_passes.count,
        .verify_passes = args->verify_passes,
        .strict = args->strict,
        .no_replay = args->no_replay,
        .cuda_kernels = args->cuda_kernels,
        .dump_ir = job->rank == 0 ? args->dump_ir : NULL,
        .trace = args->trace != NULL,
        .log = show_log,
        .user = job,
        .world = job->world,
        .outputs_to_first = args->command == RUN,
        .timeout = args->timeout,
        .expert_parallel = args->expert_parallel,
        .vocab_parallel = args->vocab_parallel,
        .shard_weights = args->shard_weights,
        .data_groups = (int)args->data_groups,
        .available_memory = args->memory,
        .recording = args->profile_steps ? WEFT_RECORD_NOTHING : WEFT_RECORD_EVENTS,
    };
    TRY(weft_context_create(&options, &job->context));
    TRY(watch_interrupts(job->context));
    explain_idle_gpu(job);
    if (args->verbose)
        say("device %s, ranks %d", weft_context_device(job->context),
            weft_context_ranks(job->context));
done:
    return status;
}

weft_status open_model(cli_job *job) {
    const arguments *args = &job->args;
    weft_model_options options = {
        .size = sizeof options,
        .dtype = args->dtype ? weft_dtype_from_name(args->dtype) : WEFT_DTYPE_NONE,
        .fp8 = args->fp8,
        .fp8_forward_only = args->fp8_forward_only,
        .checkpoint = args->checkpoint,
        .random_weights = args->random_seed >= 0,
        .seed = args->random_seed >= 0 ? (uint64_t)args->random_seed : 0,
    };
    weft_status status = weft_model_open(job->context, job->path, &options, &job->model);
    return status ? status : protect_model(job, weft_model_folder(job->model));
}

static weft_status write_trace(cli_job *job) {
    if (job->rank > 0 && !(job->world && job->context))
        return WEFT_OK;
    /* After a failure that came before any device was open, the trace has no events. */
    weft_context_options blank = {.size = sizeof blank, .device = "reference", .trace = true};
    weft_status status = job->context ? WEFT_OK : weft_context_create(&blank, &job->context);
    return status ? status : weft_context_save_trace(job->context, job->args.trace);
}

weft_status finish_job(cli_job *job, weft_status status) {
    weft_world_abandon(job->world, status);
    weft_model_destroy(job->model);
    if (job->args.trace && !job->misused && !job->args.help) {
        weft_status traced = write_trace(job);
        if (!status) {
            status = traced;
        } else if (traced) {
            say("warning: %s", weft_status_message(traced));
            weft_status_free(traced);
        }
    }
    stop_watching_interrupts();
    weft_context_destroy(job->context);
    weft_free(job->hub_folder);
    release_arguments(&job->args);
    return status;
}
