/* Compiles one phase of a model without running it, so that it can be measured. */
#include "models/cache/cache.h"
#include "models/model.h"

#include <inttypes.h>

/* A decode step's window may straddle one page more than it fills. */
static int64_t pages_in_row(const weft_graph_form *form, int64_t window) {
    if (!window || form->purpose != WEFT_FOR_DECODE)
        return form->table_width;
    return weft_min(form->table_width, weft_ceil_div(window - 1, form->page_size) + 1);
}

static weft_status compile_with_cache(weft_model *model, weft_graph_form form, int64_t tokens,
                                      const weft_compile_options *options, weft_plan **out) {
    const weft_cache_layout *layout = &model->catalog.cache;
    form.dtype = model->dtype;
    form.page_size = weft_page_size(model);
    form.table_width = weft_ceil_div(tokens, form.page_size);
    WEFT_EXPECT(form.batch <= INT32_MAX / form.table_width, WEFT_E_RANGE,
                "a cache for %" PRId64 " rows of %" PRId64 " pages is too large", form.batch,
                form.table_width);
    int64_t *pages = weft_zeroed(layout->windows.count, sizeof *pages);
    if (!pages)
        return weft_out_of_memory();
    for (size_t pool = 0; pool < layout->windows.count; pool++)
        pages[pool] = form.batch * pages_in_row(&form, layout->windows.items[pool]);
    form.pages = pages;
    weft_status status = weft_model_plan_with(model, &form, options, out);
    free(pages);
    return status;
}

weft_status weft_model_compile(weft_model *model, weft_phase phase, int64_t batch, int64_t tokens,
                               weft_plan **out) {
    WEFT_RETURN_IF(weft_model_check_context(model));
    WEFT_EXPECT(batch > 0 && tokens > 0, WEFT_E_RANGE,
                "a model needs at least one row and one token");
    WEFT_RETURN_IF(weft_model_check_length(model, tokens));
    weft_compile_options options = {
        .size = sizeof options, .dims = &(weft_dim_size){WEFT_DIM_TOKENS, tokens}, .dim_count = 1};
    if (phase == WEFT_GRADIENTS)
        return weft_model_plan_gradients(model, batch, options, out);
    weft_graph_form form = {.purpose = phase == WEFT_PREFILL ? WEFT_FOR_PREFILL : WEFT_FOR_DECODE,
                            .batch = batch};
    return compile_with_cache(model, form, tokens, &options, out);
}
