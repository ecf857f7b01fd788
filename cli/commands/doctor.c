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
    char *hub = NULL;
    weft_status status = weft_hub_describe(&hub);
    print_finding("hub", status, hub);
    weft_status_free(status);
    weft_free(hub);
    flush_output();
    return verdict;
}

const subcommand doctor_command = {
    .name = "doctor",
    .bit = DOCTOR,
    .summary = "say what this machine offers and lacks",
    .usage =
        "weft doctor [--device NAME]\n\n"
        "Lists the devices and the hub's settings. With --device, fails if that one is missing.",
    .run = doctor,
};
