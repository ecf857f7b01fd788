#include "command.h"
#include "options.h"

#include <signal.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_USAGE = 2 };

static const subcommand *const commands[] = {
    &generate_command, &eval_command,     &train_command,  &pack_command,
    &run_command,      &tokenize_command, &bench_command,  &compile_command,
    &check_command,    &describe_command, &report_command, &doctor_command,
};

static const char model_help[] =
    "MODEL is a checkpoint folder, a Hugging Face hub id, a description or a config.json.\n";

static void print_overview(FILE *stream) {
    fputs("weft compiles and runs transformers and dataflow graphs.\n\n"
          "Usage: weft COMMAND [GRAPH|MODEL|TRACE] [OPTIONS]\n\nCommands:\n",
          stream);
    for (size_t i = 0; i < COUNT(commands); i++)
        fprintf(stream, "  %-10s%s\n", commands[i]->name, commands[i]->summary);
    fprintf(stream, "\n%sSee also: weft COMMAND --help, weft --version\n", model_help);
}

static void print_help(const subcommand *chosen) {
    bool takes_model = chosen->operand && strstr(chosen->operand, "MODEL");
    printf("Usage: %s\n%s\nOptions:\n", chosen->usage, takes_model ? model_help : "");
    print_options(chosen->bit);
}

static const subcommand *find_command(const char *name) {
    for (size_t i = 0; i < COUNT(commands); i++)
        if (strcmp(name, commands[i]->name) == 0)
            return commands[i];
    return NULL;
}

static weft_status run_subcommand(cli_job *job, const subcommand *chosen, int count, char **words) {
    weft_status status = parse_arguments(chosen->bit, count, words, &job->args);
    if (status) {
        job->misused = true;
        return status;
    }
    if (job->args.help) {
        print_help(chosen);
        return WEFT_OK;
    }
    if (chosen->operand && !job->args.source)
        return MISUSE(job, "%s needs %s", chosen->name, chosen->operand);
    status = chosen->has_ranks ? join_processes(job) : WEFT_OK;
    if (!status)
        status = protect_arguments(job);
    return status ? status : chosen->run(job);
}

/* Handles a first word that is not a subcommand. */
static weft_status run_other(cli_job *job, const char *word, const char *next) {
    if (strcmp(word, "--version") == 0) {
        printf("weft %s\n", weft_version());
    } else if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 ||
               strcmp(word, "help") == 0) {
        const subcommand *topic = next ? find_command(next) : NULL;
        if (topic)
            print_help(topic);
        else
            print_overview(stdout);
    } else {
        return MISUSE(job, "unknown command \"%s\"", word);
    }
    return WEFT_OK;
}

static void explain(const cli_job *job, const subcommand *chosen, weft_status status) {
    char advice[64] = "";
    if (job->misused)
        snprintf(advice, sizeof advice, " (see weft %s%s--help)", chosen ? chosen->name : "",
                 chosen ? " " : "");
    /* A launcher interrupts the others when one is lost, and the error says which. */
    else if (was_interrupted() && job->processes > 1)
        snprintf(advice, sizeof advice, " (interrupted)");
    bool is_plain = was_interrupted() && !*advice;
    say_error(is_plain ? "interrupted" : weft_status_message(status), advice);
}

int main(int argc, char **argv) {
    if (argc < 2) {
        print_overview(stderr);
        return EXIT_USAGE;
    }
    signal(SIGPIPE, SIG_IGN); /* So that the trace is still written. */
    cli_job job = {0};
    find_launch(&job);
    const subcommand *chosen = find_command(argv[1]);
    weft_status status = chosen ? run_subcommand(&job, chosen, argc - 2, argv + 2)
                                : run_other(&job, argv[1], argv[2]);
    if (!status)
        status = finish_output();
    status = finish_job(&job, status);
    if (status) /* Now, as the launcher kills all processes once one has ended with an error. */
        explain(&job, chosen, status);
    weft_status others = leave_processes(&job, status);
    if (others && !status)
        explain(&job, chosen, others);
    int code = job.misused ? EXIT_USAGE : status || others ? EXIT_FAILURE : EXIT_SUCCESS;
    weft_status_free(status);
    weft_status_free(others);
    if (job.stranded) /* MPI's exit handlers would run into the call that is still waiting. */
        _exit(code);
    return code;
}
