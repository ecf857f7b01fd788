#include "models/generation/config.h"

#include "models/model.h"

weft_generation_config weft_default_generation_config(void) {
    return (weft_generation_config){.sampling = {.size = sizeof(weft_sampling),
                                                 .temperature = 1,
                                                 .top_k = 50,
                                                 .top_p = 1,
                                                 .repetition_penalty = 1}};
}

weft_status weft_read_pad_id(const json_t *json, weft_generation_config *config) {
    int64_t id = config->pad_id;
    WEFT_RETURN_IF(weft_json_int(json, "pad_token_id", WEFT_OPTIONAL, &id));
    if (id >= 0 && id <= INT32_MAX) /* Some checkpoints write -1 for none. */
        config->pad_id = (int32_t)id;
    return WEFT_OK;
}

weft_status weft_read_generation_config(const json_t *json, weft_generation_config *config) {
    weft_sampling *s = &config->sampling;
    int64_t seed = (int64_t)s->seed;
    WEFT_RETURN_IF(weft_json_bool(json, "do_sample", WEFT_OPTIONAL, &s->do_sample));
    WEFT_RETURN_IF(weft_json_real(json, "temperature", WEFT_OPTIONAL, &s->temperature));
    WEFT_RETURN_IF(weft_json_int(json, "top_k", WEFT_OPTIONAL, &s->top_k));
    WEFT_RETURN_IF(weft_json_real(json, "top_p", WEFT_OPTIONAL, &s->top_p));
    WEFT_RETURN_IF(weft_json_int(json, "seed", WEFT_OPTIONAL, &seed));
    WEFT_RETURN_IF(
        weft_json_real(json, "repetition_penalty", WEFT_OPTIONAL, &s->repetition_penalty));
    s->seed = (uint64_t)seed;
    /* Files written for other runtimes say "greedy" and "no top-k" in these ways. */
    if (s->temperature == 0) {
        s->do_sample = false;
        s->temperature = 1;
    }
    if (s->top_k == -1)
        s->top_k = 0;
    return weft_read_pad_id(json, config);
}

weft_status weft_model_sampling(const weft_model *model, weft_sampling *sampling) {
    WEFT_NEED(model);
    return weft_status_wrap(
        weft_struct_write(sampling, &model->generation.sampling, sizeof *sampling), "sampling");
}

int32_t weft_model_pad_id(const weft_model *model) {
    return model->generation.pad_id;
}
