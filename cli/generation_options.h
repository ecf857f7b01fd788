/* The options of generate that depend on one another, or on the model. */
#ifndef WEFT_CLI_GENERATION_OPTIONS_H
#define WEFT_CLI_GENERATION_OPTIONS_H

#include "command.h"

/* Refuses options that do not go together, and files that could not be written in the end. */
weft_status check_generation_options(cli_job *job);

/* The open model's settings, overridden by the command line. */
weft_status choose_sampling(const cli_job *job, weft_sampling *out);

#endif
