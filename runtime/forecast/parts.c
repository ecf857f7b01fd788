/* Groups a finished graph's nodes by label, and reads from them how each group is shared out. */
#include "base/text.h"
#include "runtime/forecast/figures.h"

static bool is_listed(const char *list, const char *word, size_t length) {
    for (const char *at = list; *at; at += strspn(at, ", ")) {
        size_t own = strcspn(at, ",");
        if (own == length && strncmp(at, word, length) == 0)
            return true;
        at += own;
    }
    return false;
}

/* Takes the word up to any colon, after which a note gives its reasons. */
static weft_status list_once(weft_arena *arena, const char **list, const char *word) {
    size_t length = word ? strcspn(word, ":") : 0;
    if (!length || is_listed(*list, word, length))
        return WEFT_OK;
    *list = weft_arena_format(arena, "%s%s%.*s", *list, **list ? ", " : "", (int)length, word);
    return *list ? WEFT_OK : weft_out_of_memory();
}

static const char *weight_mode(const weft_graph *graph, const weft_node *node) {
    for (int port = 0; port < WEFT_MAX_INPUTS; port++) {
        const weft_value_info *info = weft_info(graph, node->in[port]);
        if (!info->sharing || info->type.placement.spread != WEFT_SPLIT || node->op->is_view)
            continue;
        if (node->op->collective || info->sharing == WEFT_SHARE_AT_REST)
            return "gathered weights";
        return info->sharing == WEFT_SHARE_EXPERTS ? "expert-parallel" : "vocab-parallel";
    }
    return NULL;
}

/* Only `attention` has a choice, and so a note. */
static const char *attention_mode(const weft_graph *graph, const weft_node *node) {
    weft_spread spread = weft_type_of(graph, node->out[0])->placement.spread;
    if (node->note)
        return node->note;
    if (spread == WEFT_PARTIAL_SOFTMAX)
        return "split cache";
    return node->op == &weft_op_sparse_attention && spread == WEFT_SPLIT ? "all-gather" : NULL;
}

weft_status weft_find_parts(weft_forecast *forecast, const weft_graph *graph,
                            weft_phase_figures *phase, size_t *part_of_node) {
    weft_status status = WEFT_OK;
    weft_arena *arena = &forecast->arena;
    weft_table by_label = {0};
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const char *label = weft_node_label(graph, &graph->nodes.items[i]);
        int64_t known = weft_table_get_name(&by_label, label);
        part_of_node[i] = known < 0 ? by_label.count : (size_t)known;
        WEFT_TRY(weft_table_put_name(&by_label, label, (int64_t)part_of_node[i]));
    }
    phase->about.part_count = by_label.count;
    phase->parts = weft_arena_alloc(arena, by_label.count * sizeof *phase->parts);
    WEFT_REQUIRE(phase->parts, WEFT_E_MEMORY, "out of memory");
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const weft_node *node = &graph->nodes.items[i];
        weft_forecast_part *part = &phase->parts[part_of_node[i]];
        if (!part->label)
            *part = (weft_forecast_part){
                sizeof *part, weft_arena_format(arena, "%s", weft_node_label(graph, node)), "", "",
                weft_arena_alloc(arena, (size_t)forecast->context->ranks * sizeof(int64_t))};
        WEFT_REQUIRE(part->label && part->sent_bytes, WEFT_E_MEMORY, "out of memory");
        WEFT_TRY(list_once(arena, &part->modes, attention_mode(graph, node)));
        WEFT_TRY(list_once(arena, &part->modes, weight_mode(graph, node)));
        if (node->op->collective)
            WEFT_TRY(list_once(arena, &part->collectives, node->op->name));
    }
done:
    weft_table_release(&by_label);
    return status;
}
