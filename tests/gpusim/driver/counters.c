/* What each device has done, for tests to read and for the file that is written at exit. */
#include "driver/driver.h"

#include <errno.h>
#include <jansson.h>
#include <stdio.h>

static gpusim_counters counters[SIM_MAX_DEVICES];
static json_t *launches_by_name;

gpusim_counters *sim_counters(int device) {
    return &counters[device];
}

void sim_add_counters(gpusim_counters *total, const gpusim_counters *more) {
#define ADD(name) total->name += more->name;
    GPUSIM_COUNTERS(ADD)
#undef ADD
}

void sim_count_launch(const char *kernel) {
    if (!launches_by_name)
        launches_by_name = json_object();
    json_int_t before = json_integer_value(json_object_get(launches_by_name, kernel));
    json_object_set_new(launches_by_name, kernel, json_integer(before + 1));
}

uint64_t sim_launches_of(const char *fragment) {
    SIM_LOCKED;
    uint64_t total = 0;
    const char *name;
    json_t *count;
    json_object_foreach (launches_by_name, name, count)
        total += strstr(name, fragment) ? (uint64_t)json_integer_value(count) : 0;
    return total;
}

gpusim_counters sim_read_counters(int device) {
    SIM_LOCKED;
    gpusim_counters total = {0};
    for (int i = 0; i < SIM_MAX_DEVICES; i++) {
        if (device == i || device == GPUSIM_ALL_DEVICES)
            sim_add_counters(&total, &counters[i]);
    }
    return total;
}

void sim_reset_counters(void) {
    SIM_LOCKED;
    memset(counters, 0, sizeof counters);
    json_object_clear(launches_by_name);
}

static json_t *counters_as_json(int device) {
    gpusim_counters read = sim_read_counters(device);
    json_t *object = json_object();
#define SET(name) json_object_set_new(object, #name, json_integer((json_int_t)read.name));
    GPUSIM_COUNTERS(SET)
#undef SET
    return object;
}

__attribute__((destructor)) static void write_counters(void) {
    const char *path = getenv("WEFT_GPUSIM_COUNTERS");
    if (!path || !*path)
        return;
    json_t *totals = counters_as_json(GPUSIM_ALL_DEVICES);
    json_t *devices = json_array();
    for (int device = 0; device < sim_config.devices; device++)
        json_array_append_new(devices, counters_as_json(device));
    json_object_set_new(totals, "devices", devices);
    json_object_set_new(totals, "kernels",
                        launches_by_name ? json_copy(launches_by_name) : json_object());
    if (json_dump_file(totals, path, JSON_INDENT(1)) != 0)
        fprintf(stderr, "gpusim: cannot write %s: %s\n", path, strerror(errno));
    json_decref(totals);
}
