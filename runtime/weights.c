#include "runtime/weights.h"

#include "base/clock.h"
#include "base/table.h"
#include "runtime/state_tensor.h"
#include "runtime/weight_copy.h"

/* Widening a quantised parameter with more elements than this is a fallback. */
enum { SMALL_MATRIX = 1 << 20 };

struct weft_weights {
    weft_context *context;
    weft_arena arena;
    WEFT_ARRAY(weft_weight_source) sources;
    weft_table source_index;
    weft_table residents; /* From a copy_key to its address. */
    WEFT_ARRAY(weft_memory) slabs;
};

/* One form of one source in one memory. It has no padding. */
typedef struct copy_key {
    int32_t source;
    int32_t rank, is_split;
    weft_form form;
} copy_key;

/* The copies that one call has to make. Each rank's lie in one allocation. */
typedef struct batch {
    weft_weights *weights;
    WEFT_ARRAY(weft_weight_copy) copies; /* At first, their addresses are offsets in a slab. */
    weft_table planned;
    int64_t *slab_bytes; /* Per rank. */
} batch;

weft_status weft_weights_create(weft_context *context, weft_weights **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(context);
    weft_weights *weights = calloc(1, sizeof *weights);
    if (!weights)
        return weft_out_of_memory();
    weights->context = context;
    *out = weights;
    return WEFT_OK;
}

static void release_slabs(weft_weights *weights, size_t keep) {
    while (weights->slabs.count > keep)
        weft_memory_release(weights->context, &weights->slabs.items[--weights->slabs.count]);
}

void weft_weights_destroy(weft_weights *weights) {
    if (!weights)
        return;
    weft_take_turn(weights->context);
    release_slabs(weights, 0);
    weft_end_turn(weights->context);
    weft_arena_release(&weights->arena);
    weft_table_release(&weights->source_index);
    weft_table_release(&weights->residents);
    free(weights->sources.items);
    free(weights->slabs.items);
    free(weights);
}

const weft_context *weft_weights_context(const weft_weights *weights) {
    return weights->context;
}

static weft_status add_source(weft_weights *weights, weft_weight_source source) {
    WEFT_EXPECT(weft_table_get_name(&weights->source_index, source.name) < 0, WEFT_E_INVALID,
                "it is defined twice");
    size_t index = weights->sources.count;
    WEFT_RETURN_IF(WEFT_RESERVE(&weights->sources, index + 1));
    WEFT_RETURN_IF(weft_table_put_name(&weights->source_index, source.name, (int64_t)index));
    weights->sources.items[weights->sources.count++] = source;
    return WEFT_OK;
}

/* One of `plain` and `scaled` has the parts. */
static weft_status add_parts(weft_weights *weights, const char *name, const DLTensor *plain,
                             const weft_scaled_matrix *scaled, size_t count, unsigned flags) {
    weft_status status = WEFT_OK;
    WEFT_EXPECT(name, WEFT_E_INVALID, "a parameter has no name");
    weft_take_turn(weights->context);
    weft_weight_source source = {.name = weft_arena_format(&weights->arena, "%s", name),
                                 .mapped = flags & WEFT_WEIGHT_MAPPED};
    WEFT_REQUIRE(source.name, WEFT_E_MEMORY, "out of memory");
    WEFT_REQUIRE(!(flags & ~WEFT_WEIGHT_MAPPED), WEFT_E_INVALID, "unknown flags");
    WEFT_REQUIRE(plain || scaled, WEFT_E_INVALID, "it has no parts");
    WEFT_TRY(weft_source_reserve(&source, count, &weights->arena));
    for (size_t i = 0; i < count; i++) {
        weft_scaled_matrix part = scaled ? scaled[i] : (weft_scaled_matrix){.codes = plain[i]};
        status = weft_source_append(&source, &part);
        WEFT_TRY(count > 1 ? weft_status_wrap(status, "part %zu", i) : status);
    }
    WEFT_TRY(add_source(weights, source));
done:
    weft_end_turn(weights->context);
    return weft_status_wrap(status, "parameter \"%s\"", name);
}

weft_status weft_weights_add(weft_weights *weights, const char *name, const DLTensor *parts,
                             size_t count, unsigned flags) {
    WEFT_NEED(weights);
    return add_parts(weights, name, parts, NULL, count, flags);
}

weft_status weft_weights_add_scaled(weft_weights *weights, const char *name,
                                    const weft_scaled_matrix *parts, size_t count, unsigned flags) {
    WEFT_NEED(weights);
    return add_parts(weights, name, NULL, parts, count, flags);
}

weft_status weft_weights_copy_sources(weft_weights *to, const weft_weights *from) {
    for (size_t i = 0; i < from->sources.count; i++) {
        weft_weight_source source = from->sources.items[i];
        source.live = NULL;
        WEFT_RETURN_IF(add_source(to, source));
    }
    return WEFT_OK;
}

weft_status weft_weights_redirect(weft_weights *weights, const char *parameter,
                                  const weft_state *state, const char *tensor) {
    int64_t index = weft_table_get_name(&weights->source_index, parameter);
    const weft_state_tensor *home = weft_state_named(state, tensor);
    WEFT_EXPECT(index >= 0 && home, WEFT_E_NOT_FOUND, "there is no \"%s\" to put in \"%s\"",
                parameter, tensor);
    weights->sources.items[index].live = home->shares;
    weights->sources.items[index].live_dtype = home->type.dtype;
    return WEFT_OK;
}

int64_t weft_form_bytes(weft_form form, const weft_type *type) {
    return weft_stored_bytes(form, weft_rows(type), weft_width(type));
}

static copy_key key_of(const weft_weights *weights, const weft_weight_request *request) {
    bool is_split = request->parameter->type.placement.spread == WEFT_SPLIT;
    return (copy_key){
        (int32_t)weft_table_get_name(&weights->source_index, request->parameter->name),
        weft_on_host(weights->context) && !is_split ? weights->context->first_local : request->rank,
        is_split, request->form};
}

/* The reference device has no kernels, so there widening is the rule. */
static weft_status note_widening(const weft_context *context, const weft_weight_source *source,
                                 weft_form form) {
    bool quantised = false;
    for (size_t i = 0; i < source->parts.count; i++)
        quantised |= weft_part_is_quantised(&source->parts.items[i]);
    if (!quantised || weft_is_quantised(form) || !context->backend->compiler ||
        weft_elements(&source->type) <= SMALL_MATRIX)
        return WEFT_OK;
    weft_status reason = weft_status_new(
        WEFT_E_UNSUPPORTED, "one of its readers cannot take it quantised, and needs %.1f MB of %s",
        (double)weft_form_bytes(form, &source->type) / 1e6, weft_dtype_name(form));
    if (context->options.strict)
        return weft_status_wrap(reason, "strict mode allows no widening");
    weft_context_warn(context,
                      weft_status_wrap(reason, "parameter \"%s\" was widened", source->name));
    return WEFT_OK;
}

static weft_address address_in_place(const weft_context *context, const weft_weight_copy *copy) {
    if (!weft_on_host(context))
        return 0;
    uintptr_t own = (uintptr_t)weft_source_in_place(copy->source, copy->form);
    size_t size = weft_dtype_size(copy->form);
    if (own && copy->type.placement.spread == WEFT_SPLIT) /* Scales follow all rows' codes. */
        own = size ? own + (size_t)(copy->first_row * copy->source->parts.items[0].columns) * size
                   : 0;
    return size && own % size ? 0 : (weft_address)own;
}

static void choose_rows(weft_weight_copy *copy, const weft_type *type, int rank, int ranks) {
    for (size_t i = 0; i < copy->source->parts.count; i++)
        copy->rows += copy->source->parts.items[i].rows;
    if (type->placement.spread != WEFT_SPLIT || type->dims[0] == 0)
        return;
    weft_share share = weft_share_of(type, 0, rank, ranks);
    int64_t rows_per_index = copy->rows / type->dims[0];
    copy->first_row = share.start[0] * rows_per_index;
    copy->rows = weft_share_size(&share) * rows_per_index;
}

bool weft_weights_in_place(const weft_weights *weights, const weft_context *context,
                           const weft_weight_request *request) {
    const weft_type *type = &request->parameter->type;
    int64_t index = weft_table_get_name(&weights->source_index, request->parameter->name);
    if (index < 0)
        return false;
    weft_weight_copy copy = {&weights->sources.items[index], *type, .form = request->form};
    choose_rows(&copy, type, request->rank, context->ranks);
    return address_in_place(context, &copy) != 0;
}

static weft_status plan_copy(batch *b, const weft_weight_request *request) {
    weft_weights *weights = b->weights;
    const weft_type *type = &request->parameter->type;
    copy_key key = key_of(weights, request);
    WEFT_EXPECT(key.source >= 0, WEFT_E_NOT_FOUND, "it is not among the weights");
    int ranks = weights->context->ranks;
    weft_weight_copy copy = {&weights->sources.items[key.source],
                             weft_local_type(type, request->rank, ranks), .form = key.form,
                             .rank = key.rank};
    WEFT_RETURN_IF(weft_source_check(copy.source, type, request->parameter->storage));
    choose_rows(&copy, type, request->rank, ranks);
    WEFT_EXPECT(!copy.source->live || key.form == copy.source->live_dtype, WEFT_E_UNSUPPORTED,
                "it changes between runs, but a kernel needs a copy of it");
    if (copy.source->live || weft_table_get(&weights->residents, &key, sizeof key) >= 0 ||
        weft_table_get(&b->planned, &key, sizeof key) >= 0)
        return WEFT_OK;
    int64_t bytes = weft_form_bytes(key.form, &copy.type);
    copy.address = bytes ? address_in_place(weights->context, &copy) : 0;
    copy.in_place = copy.address != 0;
    if (bytes == 0 || (copy.in_place && !weft_is_quantised(key.form)))
        return weft_table_put(&weights->residents, &key, sizeof key, (int64_t)copy.address);
    WEFT_RETURN_IF(note_widening(weights->context, copy.source, key.form));
    if (!copy.in_place) {
        copy.address = (weft_address)b->slab_bytes[key.rank];
        b->slab_bytes[key.rank] += weft_round_up(bytes, WEFT_TENSOR_ALIGNMENT);
    }
    WEFT_RETURN_IF(WEFT_PUSH(&b->copies, copy));
    return weft_table_put(&b->planned, &key, sizeof key, 0);
}

static weft_status make_copies(batch *b) {
    weft_weights *weights = b->weights;
    weft_context *context = weights->context;
    int64_t begin = weft_now_ns(), total = 0;
    size_t first = weights->slabs.count;
    WEFT_RETURN_IF(WEFT_RESERVE(&weights->slabs, first + (size_t)context->ranks));
    for (int rank = 0; rank < context->ranks; rank++) {
        WEFT_RETURN_IF(weft_memory_alloc(context, rank, b->slab_bytes[rank],
                                         &weights->slabs.items[weights->slabs.count++]));
        total += b->slab_bytes[rank];
    }
    for (size_t i = 0; i < b->copies.count; i++) {
        weft_weight_copy *copy = &b->copies.items[i];
        if (!copy->in_place)
            copy->address += weights->slabs.items[first + (size_t)copy->rank].address;
    }
    WEFT_RETURN_IF(weft_weight_copies_make(context, b->copies.items, b->copies.count));
    weft_trace_record(context->trace, (weft_event){.category = "io",
                                                   .name = "weights",
                                                   .lane = WEFT_LANE_PASSES,
                                                   .begin_ns = begin,
                                                   .end_ns = weft_now_ns(),
                                                   .args = {{"bytes", .number = total}}});
    return WEFT_OK;
}

weft_status weft_weights_load(weft_weights *weights, const weft_weight_request *requests,
                              size_t count) {
    weft_status status = WEFT_OK;
    batch b = {.weights = weights};
    size_t slabs_in_use = weights->slabs.count;
    WEFT_ALLOC(b.slab_bytes, (size_t)weights->context->ranks);
    for (size_t i = 0; i < count; i++)
        WEFT_TRY_IN(plan_copy(&b, &requests[i]), "parameter \"%s\"", requests[i].parameter->name);
    if (b.copies.count)
        WEFT_TRY_IN(make_copies(&b), "loading the weights");
    slabs_in_use = weights->slabs.count;
    for (size_t i = 0; i < b.copies.count; i++) {
        const weft_weight_copy *copy = &b.copies.items[i];
        copy_key key = {(int32_t)(copy->source - weights->sources.items), copy->rank,
                        copy->type.placement.spread == WEFT_SPLIT, copy->form};
        WEFT_TRY(weft_table_put(&weights->residents, &key, sizeof key, (int64_t)copy->address));
    }
    for (size_t i = 0; i < count; i++) {
        copy_key key = key_of(weights, &requests[i]);
        const weft_memory *live = weights->sources.items[key.source].live;
        *requests[i].address =
            live ? live[requests[i].rank].address
                 : (weft_address)weft_table_get(&weights->residents, &key, sizeof key);
    }
done:
    release_slabs(weights, slabs_in_use);
    weft_table_release(&b.planned);
    free(b.copies.items);
    free(b.slab_bytes);
    return status;
}
