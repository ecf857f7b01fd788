/* Prompts as a padded matrix. Padding takes no position, so dropping it changes nothing. */
#include "models/batch.h"

weft_status weft_generate_padded(weft_model *model, const weft_tensor *inputs, size_t input_count,
                                 int64_t max_new_tokens, const weft_generate_options *options,
                                 weft_generation **out) {
    WEFT_NEED_OUT(out);
    WEFT_NEED(model && (inputs || !input_count));
    weft_status status = WEFT_OK;
    weft_batch given = {0};
    weft_tokens *prompts = NULL;
    int32_t *ids = NULL;
    WEFT_TRY(weft_batch_find(inputs, input_count, &given));
    int64_t rows = given.ids->shape[0], columns = given.ids->shape[1];
    WEFT_ALLOC(prompts, (size_t)rows);
    WEFT_ALLOC(ids, (size_t)(rows * columns));
    for (int64_t row = 0; row < rows; row++) {
        int32_t *kept = ids + row * columns;
        size_t count = 0;
        for (int64_t column = 0; column < columns; column++) {
            WEFT_TRY(weft_batch_token(model, &given, row, column, &kept[count]));
            count += kept[count] >= 0;
        }
        prompts[row] = (weft_tokens){kept, count};
    }
    status = weft_generate(model, prompts, (size_t)rows, max_new_tokens, options, out);
done:
    free(prompts);
    free(ids);
    return status;
}
