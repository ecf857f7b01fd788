/* The WEFT_GPUSIM_ variables, and the failures that tests plan. */
#include "driver/driver.h"

#include <errno.h>
#include <stdio.h>

sim_settings sim_config;
_Atomic int64_t sim_loads_before_loss = -1;

static const struct {
    const char *name;
    int64_t *value;
    int64_t fallback;
    int64_t least;
    int64_t most;
} numbers[] = {
    {"ARCH", &sim_config.arch, 80, 80, 90},
    {"DEVICES", &sim_config.devices, 8, 0, SIM_MAX_DEVICES},
    {"PROCESSORS", &sim_config.processors, 0, 1, 1024},
    {"MEMORY_MB", &sim_config.memory_mb, 16384, 1, 1 << 20},
    {"SEED", &sim_config.seed, 1, 0, INT64_MAX},
    {"RACES", &sim_config.races, 1, 0, 1},
    {"GLOBAL_RACES", &sim_config.global_races, 1, 0, 1},
    {"TIMEOUT_MS", &sim_config.timeout_ms, 60000, 1, INT32_MAX},
    {"LOOP_LIMIT", &sim_config.loop_limit, 100000000, 1, INT64_MAX},
    {"PROXY_FENCES", &sim_config.proxy_fences, 1, 0, 1},
    {"WGMMA_COST", &sim_config.wgmma_cost, 1, 1, INT32_MAX},
};

/* The value is the index of the word, and the first word is the default. */
static const struct {
    const char *name;
    int *value;
    const char *words[5];
} choices[] = {
    {"STREAMS", &sim_config.shuffle_streams, {"lazy", "shuffled"}},
    {"EVENT_TIMES", &sim_config.host_event_times, {"work", "host"}},
    {"STALLS", &sim_config.stalls_expire, {"fault", "expire"}},
    {"WRONG_SUMS", &sim_config.wrong_sums, {"none", "wgmma", "mma", "all"}},
};

typedef struct failure {
    char function[64];
    int64_t skip; /* Negative once it has happened. */
    int code;
} failure;

static SIM_LIST(failure) failures;
int (*sim_judge)(const char *function);

static struct {
    sim_loss kind;
    int rank;
    int skip;
} loss;

void sim_plan_failure(const char *name, int skip, int code) {
    failure *planned = SIM_APPEND(failures);
    *planned = (failure){.skip = skip, .code = code};
    snprintf(planned->function, sizeof planned->function, "%.*s", (int)strcspn(name, ":"), name);
}

int sim_planned_failure(const char *function) {
    int code = sim_judge ? sim_judge(function) : 0;
    for (size_t i = 0; i < failures.count; i++) {
        failure *planned = &failures.items[i];
        /* cuda.h gives cuGraphInstantiate a new name instead of a version. */
        bool renamed = strcmp(function, "cuGraphInstantiateWithFlags") == 0 &&
                       strcmp(planned->function, "cuGraphInstantiate") == 0;
        size_t length = renamed ? strlen(planned->function) : strcspn(function, "_");
        if (strncmp(planned->function, function, length) == 0 && !planned->function[length] &&
            planned->skip-- == 0)
            code = planned->code;
    }
    return code;
}

void sim_plan_loss(int rank, int skip, bool silent) {
    loss.kind = silent ? SIM_LOST_SILENTLY : SIM_LOST;
    loss.rank = rank;
    loss.skip = skip;
}

sim_loss sim_planned_loss(int rank) {
    sim_loss kind = loss.kind;
    if (kind == SIM_NOT_LOST || rank != loss.rank || loss.skip-- > 0)
        return SIM_NOT_LOST;
    loss.kind = SIM_NOT_LOST;
    return kind;
}

void sim_cancel_plans(void) {
    failures.count = 0;
    sim_loads_before_loss = -1;
    loss.kind = SIM_NOT_LOST;
}

/* Reads a number that ends at a colon or at the end of the text, and steps over both. */
static bool take_number(const char **text, int64_t least, int64_t most, int64_t *number) {
    char *end;
    errno = 0;
    *number = strtoll(*text, &end, 10);
    bool valid = !errno && end != *text && (!*end || *end == ':');
    *text = end + (*end == ':');
    return valid && *number >= least && *number <= most;
}

static bool set_number(size_t index, const char *text) {
    int64_t number = numbers[index].fallback;
    if (text && (!take_number(&text, numbers[index].least, numbers[index].most, &number) || *text))
        return false;
    bool is_card = number == 80 || number == 86 || number == 89 || number == 90;
    if (numbers[index].value == &sim_config.arch && !is_card)
        return false;
    *numbers[index].value = number;
    return true;
}

static bool set_choice(size_t index, const char *text) {
    for (int word = 0; choices[index].words[word]; word++) {
        if (!text || strcmp(text, choices[index].words[word]) == 0) {
            *choices[index].value = word;
            return true;
        }
    }
    return false;
}

static bool set_lost_load(const char *text) {
    int64_t skip = -1;
    if (text && (!take_number(&text, 0, INT32_MAX, &skip) || *text))
        return false;
    sim_loads_before_loss = skip;
    return true;
}

static bool set_failure(const char *text) {
    const char *rest = strchr(text, ':');
    int64_t skip;
    int64_t code;
    if (!rest)
        return false;
    rest++;
    if (!take_number(&rest, 0, INT32_MAX, &skip) || !take_number(&rest, 1, INT32_MAX, &code) ||
        *rest)
        return false;
    sim_plan_failure(text, (int)skip, (int)code);
    return true;
}

static bool set_loss(const char *text) {
    int64_t rank;
    int64_t skip;
    if (!take_number(&text, 0, INT32_MAX, &rank) || !take_number(&text, 0, INT32_MAX, &skip) ||
        (*text && strcmp(text, "silent") != 0))
        return false;
    sim_plan_loss((int)rank, (int)skip, *text);
    return true;
}

bool sim_apply_setting(const char *name, const char *value) {
    for (size_t i = 0; i < SIM_COUNT(numbers); i++) {
        if (strcmp(name, numbers[i].name) == 0)
            return set_number(i, value);
    }
    for (size_t i = 0; i < SIM_COUNT(choices); i++) {
        if (strcmp(name, choices[i].name) == 0)
            return set_choice(i, value);
    }
    if (strcmp(name, "LOSE_TMA_LOAD") == 0)
        return set_lost_load(value);
    if (strcmp(name, "FAIL") == 0)
        return !value || set_failure(value);
    return strcmp(name, "LOSE_RANK") == 0 && (!value || set_loss(value));
}

static void read_variable(const char *name) {
    char variable[64];
    snprintf(variable, sizeof variable, "WEFT_GPUSIM_%s", name);
    const char *value = getenv(variable);
    sim_apply_setting(name, NULL);
    if (value && *value && !sim_apply_setting(name, value)) {
        sim_report(CUDA_SUCCESS, "%s cannot be \"%s\"", variable, value);
        sim_config.invalid = true;
    }
}

void sim_read_environment(void) {
    for (size_t i = 0; i < SIM_COUNT(numbers); i++)
        read_variable(numbers[i].name);
    for (size_t i = 0; i < SIM_COUNT(choices); i++)
        read_variable(choices[i].name);
    read_variable("LOSE_TMA_LOAD");
    read_variable("FAIL");
    read_variable("LOSE_RANK");
}

int sim_device_count(void) {
    return (int)sim_config.devices;
}

int sim_architecture(void) {
    return (int)sim_config.arch;
}

uint64_t sim_seed(void) {
    return (uint64_t)sim_config.seed;
}
