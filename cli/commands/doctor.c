#include "command.h"

#include <string.h>
#include <weft/hub.h>

/* Prints what one part offers or why it is missing, with later lines indented like the first. */
static void print_finding(const char *part, weft_status status, const char *offer) {
    printf("%-11s%s", part, status ? "not available: " : "");
    for (const char *c = status ? weft_status_message(status) : offer; *c; c++) {
        if (*c != '\n')
            putchar(*c);
        else if (c[1])
            printf("\n%11s", "");
    }
    putchar('\n');
}

static void print_part(const char *part, weft_status (*describe)(char **out)) {
    char *offer = NULL;
    weft_status status = describe(&offer);
    print_finding(part, status, offer);
    weft_status_free(status);
    weft_free(offer);
}

static weft_status doctor(cli_job *job) {
    static const char *const devices[] = {"cpu", "cuda", "reference"};
    weft_status verdict = WEFT_OK;
    print_finding("weft", WEFT_OK, weft_version());
    for (size_t i = 0; i < COUNT(devices); i++) {
        char *offer = NULL;
        weft_status status = weft_device_describe(devices[i], &offer);
        print_finding(devices[i], status, offer);
        weft_free(offer);
        if (job->args.device && strcmp(job->args.device, devices[i]) == 0)
            verdict = status;
        else
            weft_status_free(status);
    }
    print_part("mpi", weft_world_describe);
    print_part("hub", weft_hub_describe);
    flush_output();
    return verdict;
}

const subcommand doctor_command = {
    .name = "doctor",
    .bit = DOCTOR,
    .summary = "say what this machine offers and lacks",
    .usage =
        "weft doctor [--device NAME]\n\n"
        "Lists the devices, MPI and the hub's settings. With --device, fails if that is missing.",
    .run = doctor,
};
