#include "options.h"

#include "command.h"

#include <string.h>

#define AT(member) offsetof(arguments, member)

enum {
    PROMPTED = GENERATE | TOKENIZE,
    ON_GRAPHS = RUN | BENCH | COMPILE | CHECK,
    SIZING = COMPILE | CHECK,
    EXECUTING = RUN | GENERATE | EVAL | BENCH | CHECK | TRAIN,
    PLANNING = EXECUTING | COMPILE,
    WITH_MODEL = PLANNING | TOKENIZE | DESCRIBE | PACK,
    ANY = WITH_MODEL | DOCTOR,
};

static const option options[] = {
    {"--data", "PREFIX", TEXT, AT(data), TRAIN, "a data set, as weft pack or Megatron writes it"},
    {"--batch", "FILE", TEXT, AT(batch), TRAIN,
     "instead: one batch for every step, as safetensors"},
    {"--seq-len", "N", POSITIVE, AT(seq_len), TRAIN, "tokens in an example (default: as packed)"},
    {"--mask-documents", "", FLAG, AT(mask_documents), TRAIN, "a token sees only its own document"},
    {"--seed", "N", NATURAL, AT(seed), TRAIN, "of the examples' order (default 0)"},
    {"--steps", "N", POSITIVE, AT(steps), TRAIN, "updates in all, with those before resuming"},
    {"--epochs", "N", POSITIVE, AT(epochs), TRAIN, "instead: passes over the data (default 1)"},
    {"--batch-size", "N", POSITIVE, AT(batch_size), TRAIN, "examples in a step (default 1)"},
    {"--micro-batch-size", "N", POSITIVE, AT(micro_batch_size), TRAIN,
     "examples at once, which bounds memory (default 1)"},
    {"--recompute", "", FLAG, AT(recompute), TRAIN, "save memory by computing each layer twice"},
    {"--lr", "X", AMOUNT, AT(lr), TRAIN, "the highest learning rate (default 2e-5)"},
    {"--warmup", "N", NATURAL, AT(warmup), TRAIN, "steps over which it rises (default 0)"},
    {"--schedule", "cosine|constant", CHOICE, AT(schedule), TRAIN,
     "what it does then (default cosine)"},
    {"--min-lr", "X", AMOUNT, AT(min_lr), TRAIN, "where the cosine ends (default 0)"},
    {"--betas", "B1,B2", TEXT, AT(betas), TRAIN, "of AdamW (default 0.9,0.95)"},
    {"--eps", "X", FACTOR, AT(eps), TRAIN, "of AdamW (default 1e-8)"},
    {"--weight-decay", "X", AMOUNT, AT(weight_decay), TRAIN, "of matrices (default 0)"},
    {"--clip-norm", "X", AMOUNT, AT(clip_norm), TRAIN, "of the gradient (default 1; 0 is none)"},
    {"--freeze", "PATTERN", LIST, AT(frozen), TRAIN,
     "tensors to leave, as in '*.mlp.*'; may be repeated"},
    {"--balance-loss", "X", AMOUNT, AT(balance_loss), TRAIN,
     "weight of the routers' loss (default 0)"},
    {"--indexer-loss", "X", AMOUNT, AT(indexer_loss), TRAIN,
     "weight of the indexers' KL loss (default 0)"},
    {"--validation", "PREFIX", TEXT, AT(validation), TRAIN, "a data set to score, first and last"},
    {"--validate-every", "N", POSITIVE, AT(validate_every), TRAIN, "and after every N steps"},
    {"--validation-examples", "N", POSITIVE, AT(validation_examples), TRAIN,
     "at most so many (default 100)"},
    {"--out", "FOLDER", TEXT, AT(out), TRAIN, "where to save the model and its optimizer"},
    {"--save-every", "N", POSITIVE, AT(save_every), TRAIN, "steps (default: only at the end)"},
    {"--resume", "", FLAG, AT(resume), TRAIN,
     "go on from the checkpoint in --out, if there is one"},
    {"--profile-steps", "A:B", TEXT, AT(profile_steps), TRAIN,
     "trace only steps A to B - 1, with their memory"},
    {"--json", "", FLAG, AT(json), TRAIN, "print a JSON object for each step"},

    {"--input", "FILE", LIST, AT(input_files), PACK,
     "JSON Lines or text; - is standard input; may be repeated"},
    {"--output", "PREFIX", TEXT, AT(output), PACK, "where to write PREFIX.bin and PREFIX.idx"},
    {"--seq-len", "N", POSITIVE, AT(seq_len), PACK, "cut into sequences of N + 1 tokens"},
    {"--format", "auto|jsonl|text|paragraphs|lines", CHOICE, AT(format), PACK,
     "a document is a JSON line, a file, a paragraph or a line"},
    {"--text-field", "NAME", TEXT, AT(text_field), PACK, "of each JSON line (default text)"},
    {"--prompt-field", "NAME", TEXT, AT(prompt_field), PACK, "instead: a prompt, never scored"},
    {"--answer-field", "NAME", TEXT, AT(answer_field), PACK, "and its answer"},
    {"--end-token", "TEXT", TEXT, AT(end_token), PACK, "ends each document (default: the model's)"},
    {"--end-id", "N", NATURAL, AT(end_id), PACK, "the same, as an id"},
    {"--no-end-token", "", FLAG, AT(no_end_token), PACK, "put nothing after a document"},
    {"--threads", "N", POSITIVE, AT(threads), PACK, "that tokenise (default: the cores)"},

    {"--all", "", FLAG, AT(all), REPORT, "print every plan, operator, layer and rank"},
    {"--html", "FILE", TEXT, AT(html), REPORT, "also write a page with the tables and a timeline"},

    {"--inputs", "FILE", TEXT, AT(inputs), ON_GRAPHS | GENERATE, "input tensors, as safetensors"},
    {"--output", "FILE", TEXT, AT(output), RUN | GENERATE,
     "where to write the outputs, as safetensors"},
    {"--grad", "", FLAG, AT(grad), ON_GRAPHS, "also compute gradients"},
    {"--prompt", "TEXT", LIST, AT(prompts), PROMPTED, "a prompt"},
    {"--prompt-file", "FILE", LIST, AT(prompts), PROMPTED,
     "a prompt in UTF-8; - is standard input"},
    {"--ids", "1,2,3", LIST, AT(prompts), GENERATE | EVAL, "tokens as ids"},
    {"--ids-file", "FILE", LIST, AT(prompts), GENERATE | EVAL, "the same, from a file"},
    {"--text", "FILE", LIST, AT(prompts), EVAL, "a text to score, in UTF-8; - is standard input"},
    {"--window", "N", POSITIVE, AT(window), EVAL,
     "tokens that the model sees at once (default: its context)"},
    {"--max-tokens", "N", POSITIVE, AT(max_tokens), EVAL, "take only the first N tokens of a text"},
    {"--start-token", "auto|always|never", CHOICE, AT(start_token), PROMPTED | EVAL | PACK,
     "auto adds it unless the text begins with it"},
    {"--special-as-text", "", FLAG, AT(special_as_text), PROMPTED | EVAL | PACK,
     "read special tokens in a text as ordinary characters"},
    {"--chunk-size", "N", POSITIVE, AT(chunk_size), GENERATE | EVAL | COMPILE,
     "tokens to read at a time, which bounds memory"},
    {"--max-new-tokens", "N", NATURAL, AT(max_new_tokens), GENERATE, "per prompt (default 256)"},
    {"--greedy", "", FLAG, AT(greedy), GENERATE, "take the likeliest token"},
    {"--sample", "", FLAG, AT(sample), GENERATE, "draw tokens; the next three imply it"},
    {"--temperature", "X", FACTOR, AT(temperature), GENERATE, "divides the logits"},
    {"--top-k", "N", NATURAL, AT(top_k), GENERATE, "draw from the N likeliest; 0 is all"},
    {"--top-p", "X", SHARE, AT(top_p), GENERATE, "draw from the likeliest that sum to X"},
    {"--seed", "N", NATURAL, AT(seed), GENERATE, "repeat a sample (default: a new seed)"},
    {"--repetition-penalty", "X", FACTOR, AT(repetition_penalty), GENERATE,
     "above 1, discourages tokens already seen"},
    {"--stop", "TEXT", LIST, AT(stops), GENERATE, "end a row before this text; may be repeated"},
    {"--eos-ids", "1,2,3", LIST, AT(eos_ids), GENERATE, "end tokens: once, or once per prompt"},
    {"--ignore-eos", "", FLAG, AT(ignore_eos), GENERATE, "carry on past an end token"},
    {"--pad-id", "N", NATURAL, AT(pad_id), GENERATE, "pads the rows in --output"},
    {"--load-cache", "FILE", TEXT, AT(load_cache), GENERATE, "continue from a saved cache"},
    {"--share-cache", "", FLAG, AT(share_cache), GENERATE, "let every prompt continue its one row"},
    {"--save-cache", "FILE", TEXT, AT(save_cache), GENERATE, "save all that was read and written"},
    {"--no-cache", "", FLAG, AT(no_cache), GENERATE, "read the whole sequence for each token"},
    {"--prompt-tokens", "N", POSITIVE, AT(prompt_tokens), BENCH, "to prefill (default 512)"},
    {"--new-tokens", "N", POSITIVE, AT(new_tokens), BENCH, "to decode (default 64)"},
    {"--repeats", "N", POSITIVE, AT(repeats), BENCH,
     "timed runs (default: a second's worth, 3 or more)"},
    {"--target", "NAME", TEXT, AT(target), COMPILE, "host (the default), or a card such as sm_90a"},
    {"--kernels", "auto|always|never", CHOICE, AT(kernels), COMPILE,
     "whether to compile them; auto does for up to 8 ranks"},
    {"--processes", "", FLAG, AT(processes), COMPILE, "plan CPU ranks as processes, not threads"},
    {"--new-tokens", "N", POSITIVE, AT(new_tokens), COMPILE, "decode steps (default 1)"},
    {"--tokens", "N", POSITIVE, AT(tokens), SIZING, "the sequence's length"},
    {"--batch-size", "N", POSITIVE, AT(batch_size), SIZING, "sequences, for a model (default 1)"},
    {"--dim", "NAME=N", LIST, AT(dims), SIZING, "the size of a graph's symbolic dim"},
    {"--json", "", FLAG, AT(json), PROMPTED | EVAL | BENCH | SIZING | PACK | REPORT,
     "print one JSON object"},

    {"--dtype", "f32|bf16|f16", CHOICE, AT(dtype), PLANNING,
     "a model's activations (default f32; bf16 on CUDA)"},
    {"--fp8", "current|delayed|mxfp8", CHOICE, AT(fp8), PLANNING & ~GENERATE,
     "8-bit products in a model's dense attention"},
    {"--fp8-forward-only", "", FLAG, AT(fp8_forward_only), ON_GRAPHS | TRAIN,
     "but not in its backward pass"},
    {"--checkpoint", "FOLDER", TEXT, AT(checkpoint), WITH_MODEL,
     "take weights and tokenizer from here"},
    {"--random-weights", "SEED", NATURAL, AT(random_seed), PLANNING | DESCRIBE,
     "draw the weights instead of reading them"},
    {"--revision", "NAME", TEXT, AT(revision), WITH_MODEL, "of a hub model (default main)"},
    {"--refresh", "", FLAG, AT(refresh), WITH_MODEL,
     "ask the hub whether a cached model has changed"},

    {"--device", "auto|cpu|cuda|reference", CHOICE, AT(device), PLANNING | DOCTOR,
     "auto takes CUDA if it works, else the CPU"},
    {"--threads", "N", POSITIVE, AT(threads), PLANNING, "per rank (default: a share of the cores)"},
    {"--cp", "N", POSITIVE, AT(ranks), PLANNING, "ranks that share the sequence (default 1)"},
    {"--cp-mode", "auto|all-gather|head-tail|ring|a2a|a2a+ring", CHOICE, AT(cp_mode), PLANNING,
     "how ranks exchange keys and values"},
    {"--dp", "N", POSITIVE, AT(data_groups), PLANNING,
     "groups of --cp ranks that share the batch (default 1)"},
    {"--expert-parallel", "", FLAG, AT(expert_parallel), PLANNING,
     "each rank holds only its experts"},
    {"--vocab-parallel", "", FLAG, AT(vocab_parallel), PLANNING,
     "each rank holds only its part of the vocabulary"},
    {"--shard-weights", "", FLAG, AT(shard_weights), PLANNING,
     "ranks share the other matrices, and gather a layer's"},
    {"--memory", "SIZE", BYTES, AT(memory), PLANNING & ~CHECK,
     "free on each GPU or CPU host, as in 80GB, or unlimited"},
    {"--timeout", "SECONDS", FACTOR, AT(timeout), EXECUTING, "how long a rank waits for another"},
    {"--disable-pass", "NAME", LIST, AT(disabled_passes), PLANNING, "leave out an optional pass"},
    {"--verify-passes", "", FLAG, AT(verify_passes), PLANNING,
     "roll back a pass that changes values"},
    {"--strict", "", FLAG, AT(strict), PLANNING, "make any rollback or fallback an error"},
    {"--no-replay", "", FLAG, AT(no_replay), PLANNING, "launch CUDA kernels one by one"},
    {"--cuda-kernels", "checked|newest|other-tiles|portable|plain", CHOICE, AT(cuda_kernels),
     PLANNING, "try the candidates on first use, or take one kind"},
    {"--dump-ir", "FOLDER", TEXT, AT(dump_ir), PLANNING, "write the graph after each pass"},
    {"--trace", "FILE", TEXT, AT(trace), PLANNING, "write a Chrome trace, after a failure too"},
    {"--verbose", "", FLAG, AT(verbose), ANY, "say more on standard error"},
    {"--help", "", FLAG, AT(help), ANY | REPORT, "print this help"},
};

/* Whether `word` is the option `name`, alone or as in "--name=value". */
static bool spells(const char *word, const char *name) {
    size_t size = strlen(name);
    return strncmp(word, name, size) == 0 && (word[size] == '\0' || word[size] == '=');
}

/* Commands may have rows of their own for one name. */
const option *find_option(unsigned command, const char *word) {
    const option *found = NULL;
    if (strcmp(word, "-h") == 0)
        word = "--help";
    for (size_t i = 0; i < COUNT(options); i++)
        if (spells(word, options[i].name) && (!found || options[i].commands & command))
            found = &options[i];
    return found;
}

void print_options(unsigned command) {
    const int help_column = 28;
    for (size_t i = 0; i < COUNT(options); i++) {
        if (!(options[i].commands & command))
            continue;
        int width = printf("  %s %s", options[i].name, options[i].value);
        if (width >= help_column) {
            putchar('\n');
            width = 0;
        }
        printf("%*s%s\n", help_column - width, "", options[i].help);
    }
}
