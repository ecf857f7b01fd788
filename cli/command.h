/* What the subcommands share. Each lives in commands/ and is listed in main.c. */
#ifndef WEFT_CLI_COMMAND_H
#define WEFT_CLI_COMMAND_H

#include "arguments.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <weft/generate.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* On failure, sets `status` and jumps to `done`. */
#define TRY(call)              \
    do {                       \
        status = (call);       \
        if (status != WEFT_OK) \
            goto done;         \
    } while (0)

/* Points `pointer` at `count` zeroed elements, or fails as TRY does. */
#define ALLOCATE(pointer, count)                                                    \
    TRY(((pointer) = calloc((count) + 1, sizeof(__typeof__(*(pointer))))) ? WEFT_OK \
                                                                          : out_of_memory())

#define INVALID(...) weft_status_new(WEFT_E_INVALID, __VA_ARGS__)

/* An error that ends with the exit status for bad usage. */
#define MISUSE(job, ...) ((job)->misused = true, INVALID(__VA_ARGS__))

static inline weft_status out_of_memory(void) {
    return weft_status_new(WEFT_E_MEMORY, "out of memory");
}

static inline weft_status cancelled(void) {
    return weft_status_new(WEFT_E_CANCELLED, "cancelled");
}

static inline double now_seconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* One invocation. It owns all that it points to. */
typedef struct cli_job {
    arguments args;
    bool misused;
    char *hub_folder;
    const char *path;    /* Of the graph or model on this machine, once located. */
    int rank, processes; /* As launched. */
    weft_world *world;   /* Null for one process. */
    bool stranded;       /* MPI was left waiting for a process, and cannot be shut down. */
    weft_context *context;
    weft_model *model;
} cli_job;

typedef struct subcommand {
    const char *name;
    unsigned bit;
    const char *operand; /* What the one argument is, or null if there is none. */
    const char *summary;
    bool has_ranks;    /* Launched processes run it together. */
    const char *usage; /* The forms of the command line, and what they do. */
    weft_status (*run)(cli_job *job);
} subcommand;

extern const subcommand run_command, generate_command, eval_command, tokenize_command,
    bench_command, compile_command, check_command, describe_command, doctor_command, pack_command,
    train_command, report_command;

/* job.c */

/* Sets `path`. If the argument is a hub id, this fetches the model, with or without its weights. */
weft_status locate(cli_job *job, bool needs_weights);

/* Locates an argument that may be a graph or a model, and says which it is. */
weft_status locate_either(cli_job *job, bool needs_weights, bool *is_model);

/* For a file that rank 0 writes last, so that a path that will not do is refused before the work.
 * A null path is fine. */
weft_status check_writable(const cli_job *job, const char *path);

/* From here on, an interrupt cancels the context's work instead of ending the process. */
weft_status open_context(cli_job *job);

/* Opens the located model, on the context if there is one. */
weft_status open_model(cli_job *job);

/* Writes the trace, and releases all but the world. Returns the first error. */
weft_status finish_job(cli_job *job, weft_status status);

/* destinations.c */

/* These refuse a file to be written that another argument names, or that is part of a model. */
weft_status protect_arguments(cli_job *job);
weft_status protect_model(cli_job *job, const char *folder);

/* processes.c */

void find_launch(cli_job *job);

/* Makes each launched process a rank, if there are several. */
weft_status join_processes(cli_job *job);

/* Waits for the others. `outcome` stays the caller's, and the result says how they fared. */
weft_status leave_processes(cli_job *job, weft_status outcome);

/* To --output, on rank 0. */
weft_status write_results(const cli_job *job, const weft_tensor *tensors, size_t count);

/* interrupt.c */

/* Without a context, the work must ask was_interrupted. */
weft_status watch_interrupts(weft_context *context);

/* From here on, an interrupt cancels nothing, and the work must ask was_interrupted. */
void defer_interrupts(void);
void stop_watching_interrupts(void);
bool was_interrupted(void);

/* messages.c */

/* Among several processes: errors name the rank, and only rank 0 shows anything else. */
void say_as_rank(int rank);
void say_error(const char *message, const char *advice);

/* Writes one line to standard error. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

/* The library's callbacks. For the log, `user` is the job. */
void show_log(void *user, weft_log_level level, const char *message);
bool show_progress(void *user, const char *task, int64_t done, int64_t total);

/* A bar for tokens that the model reads, if standard error is a terminal and they take a while. */
bool show_reading(void *user, const char *task, int64_t done, int64_t total);

/* A bar for bytes of input, if standard error is a terminal. An interrupt cancels. */
bool show_packing(void *user, const char *task, int64_t done, int64_t total);

/* On a terminal it replaces the last such line. A log gets a line each time. */
void show_status(const char *text);

/* Leaves that line, so that standard output does not run into it. */
void close_progress_line(void);

/* output.c */

void discard_output(void);

/* Sends on what was printed. False once standard output takes no more. */
bool flush_output(void);

/* Flushes for the last time. A reader that has left, as `head` does, is no error. */
weft_status finish_output(void);

/* Prints the value on one line, and releases it. Null stands for a failed allocation. */
weft_status print_json(json_t *json);

/* In decimal units: "269.1 MB", "3.2 GFLOP". */
typedef struct quantity {
    char text[32];
} quantity;
quantity format_quantity(int64_t count, const char *unit);

#endif
