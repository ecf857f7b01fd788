#include "generation_options.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

weft_status check_generation_options(cli_job *job) {
    const arguments *args = &job->args;
    const struct {
        bool applies;
        const char *message;
    } misuses[] = {
        {!args->prompts.count && !args->inputs,
         "generate needs --prompt TEXT, --prompt-file FILE, --ids 1,2,3 or --inputs FILE"},
        {args->prompts.count && args->inputs, "--inputs and other prompts exclude each other"},
        {args->greedy && args->sample, "--greedy and --sample exclude each other"},
        {args->ignore_eos && args->eos_ids.count, "--ignore-eos and --eos-ids exclude each other"},
        {args->no_cache && (args->load_cache || args->save_cache),
         "--no-cache goes with neither --load-cache nor --save-cache"},
        {args->share_cache && !args->load_cache, "--share-cache needs --load-cache"},
        {args->pad_id >= 0 && !args->output, "--pad-id needs --output, as only that is padded"},
        {args->pad_id > INT32_MAX, "--pad-id must fit in 31 bits"},
    };
    for (size_t i = 0; i < COUNT(misuses); i++)
        if (misuses[i].applies)
            return MISUSE(job, "%s", misuses[i].message);
    weft_status status = check_writable(job, args->save_cache);
    return status ? status : check_writable(job, args->output);
}

weft_status choose_sampling(const cli_job *job, weft_sampling *out) {
    const arguments *args = &job->args;
    out->size = sizeof *out;
    weft_status status = weft_model_sampling(job->model, out);
    if (status)
        return status;
    bool asked = args->sample || args->temperature > 0 || args->top_k >= 0 || args->top_p > 0;
    out->do_sample = !args->greedy && (out->do_sample || asked);
    if (args->temperature > 0)
        out->temperature = args->temperature;
    if (args->top_k >= 0)
        out->top_k = args->top_k;
    if (args->top_p > 0)
        out->top_p = args->top_p;
    if (args->repetition_penalty > 0)
        out->repetition_penalty = args->repetition_penalty;
    if (args->seed >= 0 && !out->do_sample && !args->greedy)
        say("warning: --seed has no effect, as this model is greedy without --sample");
    if (args->seed >= 0) {
        out->seed = (uint64_t)args->seed;
    } else if (out->do_sample && out->seed == 0) {
        uint32_t fresh = 0; /* Short enough to type. Among processes, rank 0's counts. */
        if (getentropy(&fresh, sizeof fresh) != 0)
            return weft_status_new(WEFT_E_UNAVAILABLE, "cannot draw a seed, so give --seed: %s",
                                   strerror(errno));
        out->seed = fresh;
    }
    return WEFT_OK;
}
