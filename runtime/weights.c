#include "runtime/weights.h"

#include "base/clock.h"
#include "base/parallel.h"
#include "base/table.h"
#include "runtime/host.h"
#include "runtime/weight_source.h"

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
    int32_t rank;
    weft_form form;
} copy_key;

typedef struct copy {
    copy_key key;
    int64_t bytes;
    weft_address address; /* At first, an offset in the rank's slab. */
} copy;

/* The copies that one call has to make. Each rank's lie in one allocation. */
typedef struct batch {
    weft_weights *weights;
    WEFT_ARRAY(copy) copies;
    weft_table planned;
    int64_t *slab_bytes; /* Per rank. */
} batch;

weft_status weft_weights_create(weft_context *context, weft_weights **out) {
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
    release_slabs(weights, 0);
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
    WEFT_RETURN_IF(WEFT_PUSH(&weights->sources, source));
    return weft_table_put_name(&weights->source_index, source.name,
                               (int64_t)weights->sources.count - 1);
}

weft_status weft_weights_add(weft_weights *weights, const char *name, const DLTensor *parts,
                             size_t count, unsigned flags) {
    weft_status status = WEFT_OK;
    WEFT_EXPECT(name, WEFT_E_INVALID, "a parameter has no name");
    pthread_mutex_lock(&weights->context->turn);
    weft_weight_source source = {.name = weft_arena_format(&weights->arena, "%s", name),
                                 .mapped = flags & WEFT_WEIGHT_MAPPED};
    WEFT_REQUIRE(source.name, WEFT_E_MEMORY, "out of memory");
    WEFT_REQUIRE(!(flags & ~WEFT_WEIGHT_MAPPED), WEFT_E_INVALID, "unknown flags");
    WEFT_TRY(weft_source_describe(parts, count, &weights->arena, &source));
    WEFT_TRY(add_source(weights, source));
done:
    pthread_mutex_unlock(&weights->context->turn);
    return weft_status_wrap(status, "parameter \"%s\"", name);
}

weft_status weft_weights_copy_sources(weft_weights *to, const weft_weights *from) {
    for (size_t i = 0; i < from->sources.count; i++)
        WEFT_RETURN_IF(add_source(to, from->sources.items[i]));
    return WEFT_OK;
}

int64_t weft_form_bytes(const weft_context *context, weft_form form, const weft_type *type) {
    if (form.packing)
        return context->backend->compiler->packed_bytes(form, type);
    return weft_elements(type) * (int64_t)weft_dtype_size(form.dtype);
}

static copy_key key_of(const weft_weights *weights, const weft_weight_request *request) {
    return (copy_key){
        (int32_t)weft_table_get_name(&weights->source_index, request->parameter->name),
        weft_on_host(weights->context) ? weights->context->first_local : request->rank,
        request->form};
}

static weft_status plan_copy(batch *b, const weft_weight_request *request) {
    weft_weights *weights = b->weights;
    const weft_type *type = &request->parameter->type;
    copy_key key = key_of(weights, request);
    WEFT_EXPECT(key.source >= 0, WEFT_E_NOT_FOUND, "it is not among the weights");
    const weft_weight_source *source = &weights->sources.items[key.source];
    WEFT_EXPECT(weft_same_shape(&source->type, type) &&
                    weft_can_convert(type->dtype, source->type.dtype),
                WEFT_E_SHAPE, "it is %s, but the graph needs %s",
                weft_name_type(&source->type).text, weft_name_type(type).text);
    /* Else a kernel that asks for the stored dtype would see other values than one that does not.
     */
    weft_dtype storage = request->parameter->storage;
    for (size_t i = 0; i < source->part_count && storage != type->dtype && storage != WEFT_F32; i++)
        WEFT_EXPECT(source->parts[i].dtype == storage, WEFT_E_SHAPE,
                    "it is given in %s, but its storage is %s",
                    weft_dtype_name(source->parts[i].dtype), weft_dtype_name(storage));
    if (weft_table_get(&weights->residents, &key, sizeof key) >= 0 ||
        weft_table_get(&b->planned, &key, sizeof key) >= 0)
        return WEFT_OK;
    int64_t bytes = weft_form_bytes(weights->context, key.form, type);
    uintptr_t plain = (uintptr_t)weft_source_plain(source, key.form.dtype);
    if (bytes == 0 || (weft_on_host(weights->context) && !key.form.packing && plain &&
                       plain % weft_dtype_size(key.form.dtype) == 0))
        return weft_table_put(&weights->residents, &key, sizeof key, bytes ? (int64_t)plain : 0);
    WEFT_RETURN_IF(
        WEFT_PUSH(&b->copies, (copy){key, bytes, (weft_address)b->slab_bytes[key.rank]}));
    b->slab_bytes[key.rank] += weft_round_up(bytes, WEFT_TENSOR_ALIGNMENT);
    return weft_table_put(&b->planned, &key, sizeof key, 0);
}

static weft_status make_copy(void *user, size_t index) {
    weft_status status = WEFT_OK;
    const batch *b = user;
    const copy *job = &b->copies.items[index];
    const weft_context *context = b->weights->context;
    const weft_weight_source *source = &b->weights->sources.items[job->key.source];
    weft_form form = job->key.form;
    weft_type type = source->type;
    type.dtype = form.dtype;
    char *assembled = NULL, *packed = NULL;
    void *home = weft_on_host(context) ? weft_host_pointer(job->address) : NULL;

    const void *data = weft_source_plain(source, form.dtype);
    if (!data) {
        if (!home || form.packing)
            WEFT_ALLOC(assembled, (size_t)weft_type_bytes(&type));
        weft_source_assemble(source, form.dtype, assembled ? assembled : home);
        data = assembled ? assembled : home;
    }
    if (form.packing) {
        if (!home)
            WEFT_ALLOC(packed, (size_t)job->bytes);
        context->backend->compiler->pack(form, &type, data, packed ? packed : home);
        data = packed ? packed : home;
    }
    if (data != home)
        WEFT_TRY(context->backend->write(context->rank[job->key.rank].device, job->address, data,
                                         job->bytes));
    weft_source_drop_pages(source);
done:
    free(assembled);
    free(packed);
    return status;
}

static int larger_first(const void *a, const void *b) {
    int64_t first = ((const copy *)a)->bytes, second = ((const copy *)b)->bytes;
    return (first < second) - (first > second);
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
    for (size_t i = 0; i < b->copies.count; i++)
        b->copies.items[i].address +=
            weights->slabs.items[first + (size_t)b->copies.items[i].key.rank].address;
    /* The largest go first: the threads then end together, and peak memory is lowest. */
    qsort(b->copies.items, b->copies.count, sizeof(copy), larger_first);
    WEFT_RETURN_IF(weft_parallel_for(b->copies.count, context->cores, make_copy, b));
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
    for (size_t i = 0; i < b.copies.count; i++)
        WEFT_TRY(weft_table_put(&weights->residents, &b.copies.items[i].key, sizeof(copy_key),
                                (int64_t)b.copies.items[i].address));
    for (size_t i = 0; i < count; i++) {
        copy_key key = key_of(weights, &requests[i]);
        *requests[i].address = (weft_address)weft_table_get(&weights->residents, &key, sizeof key);
    }
done:
    release_slabs(weights, slabs_in_use);
    weft_table_release(&b.planned);
    free(b.copies.items);
    free(b.slab_bytes);
    return status;
}
