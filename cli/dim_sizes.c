#include "dim_sizes.h"

#include <string.h>

/* The graph's own copy of the dim's name, or null. */
static const char *find_dim(const weft_graph *graph, const char *name, size_t size) {
    const char *known = NULL;
    bool sequence = false;
    for (size_t i = 0; (known = weft_graph_dim_name(graph, i, &sequence)); i++)
        if (strlen(known) == size && strncmp(known, name, size) == 0)
            break;
    return known;
}

/* The count, if the dim has no size. */
static size_t find_size(const dim_sizes *sizes, const char *name) {
    size_t i = 0;
    while (i < sizes->count && strcmp(sizes->items[i].name, name) != 0)
        i++;
    return i;
}

static void set_size(dim_sizes *sizes, const char *name, int64_t size) {
    size_t i = find_size(sizes, name);
    sizes->items[i] = (weft_dim_size){name, size};
    sizes->count += i == sizes->count;
}

weft_status read_sizes(cli_job *job, const weft_graph *graph, dim_sizes *sizes) {
    if (job->args.batch_size)
        return MISUSE(job, "a graph takes --dim NAME=N, not --batch-size");
    weft_status status = WEFT_OK;
    const arguments *args = &job->args;
    bool sequence = false;
    size_t count = 0;
    while (weft_graph_dim_name(graph, count, &sequence))
        count++;
    ALLOCATE(sizes->items, count);
    for (size_t i = 0; i < count && args->tokens; i++) {
        const char *name = weft_graph_dim_name(graph, i, &sequence);
        if (sequence)
            set_size(sizes, name, args->tokens);
    }
    if (args->tokens && sizes->count == 0)
        return INVALID("%s: the graph has no sequence dim for --tokens to size", job->path);
    for (size_t i = 0; i < args->dims.count; i++) {
        const char *text = args->dims.texts[i];
        const char *equals = strrchr(text, '=');
        int64_t size = 0;
        if (!equals || !parse_integer(equals + 1, 0, INT64_MAX, &size))
            return MISUSE(job, "--dim takes NAME=N, not \"%s\"", text);
        const char *name = find_dim(graph, text, (size_t)(equals - text));
        if (!name)
            return INVALID("%s: the graph has no dim for --dim %s", job->path, text);
        set_size(sizes, name, size);
    }
done:
    return status;
}

void size_the_rest(const weft_graph *graph, int64_t tokens, int64_t other, dim_sizes *sizes) {
    const char *name = NULL;
    bool sequence = false;
    for (size_t i = 0; (name = weft_graph_dim_name(graph, i, &sequence)); i++)
        if (find_size(sizes, name) == sizes->count)
            set_size(sizes, name, sequence ? tokens : other);
}

int64_t model_tokens(const cli_job *job, int64_t usual) {
    int64_t longest = weft_model_context_length(job->model);
    return job->args.tokens ? job->args.tokens : (longest < usual ? longest : usual);
}
