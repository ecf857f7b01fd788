/* Small files for the command to work on. Names are relative to the scratch folder. */
#ifndef WEFT_TESTS_CLI_SAMPLES_H
#define WEFT_TESTS_CLI_SAMPLES_H

#include "tests/cli/invoke.h"

/* Writes:
 *   model/                a one-layer Llama with 400 tokens, a context of 32 and a tokenizer
 *   bare/                 the same without a tokenizer
 *   tokens.safetensors    input_ids and labels for it, [1,4]
 *   unlabelled.safetensors  input_ids alone
 *   graph.json            y = x * w, with the input x ["S",2] and the parameter w [2], which wants
 *                         a gradient
 *   tensors.safetensors   x = 1 to 6, w = 10, 100, and a seed for y
 *   misspelt.safetensors  the same, but the seed names no output */
void write_samples(void);

/* The sample's config.json with `changes`, a JSON object, applied. */
void write_config(const char *folder, const char *changes);
void write_weights(const char *folder);

/* Four ids, as both input_ids and labels. */
void write_tokens(const char *name, const int32_t ids[4]);

#endif
