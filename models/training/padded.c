/* A batch as a padded matrix. Padding takes no position, so dropping it changes nothing. */
#include "models/batch.h"
#include "models/training/trainer.h"
#include "runtime/consensus.h"

static weft_status take_row(const weft_model *model, const weft_batch *given, int64_t row,
                            int32_t *ids, int32_t *targets, weft_example *out) {
    int64_t columns = given->ids->shape[1];
    *out = (weft_example){ids, targets};
    for (int64_t column = 0; column < columns; column++) {
        int32_t id = -1, target = WEFT_UNSCORED;
        WEFT_RETURN_IF(weft_batch_token(model, given, row, column, &id));
        if (column + 1 < columns)
            WEFT_RETURN_IF((given->labels ? weft_batch_label : weft_batch_token)(
                model, given, row, column + 1, &target));
        ids[out->count] = id;
        targets[out->count] = target < 0 ? WEFT_UNSCORED : target;
        out->count += id >= 0;
    }
    return WEFT_OK;
}

weft_status weft_trainer_step_padded(weft_trainer *trainer, const weft_tensor *inputs,
                                     size_t input_count, weft_step_report *report) {
    WEFT_NEED(trainer && (inputs || !input_count));
    weft_status status = WEFT_OK;
    weft_batch given = {0};
    weft_example *examples = NULL;
    int32_t *numbers = NULL;
    WEFT_TRY(weft_batch_find(inputs, input_count, &given));
    int64_t rows = given.ids->shape[0], columns = given.ids->shape[1];
    WEFT_ALLOC(examples, (size_t)rows);
    WEFT_ALLOC(numbers, (size_t)(2 * rows * columns));
    for (int64_t row = 0; row < rows; row++)
        WEFT_TRY(take_row(trainer->model, &given, row, numbers + 2 * row * columns,
                          numbers + (2 * row + 1) * columns, &examples[row]));
    status = weft_trainer_step(trainer, examples, (size_t)rows, report);
done:
    free(examples);
    free(numbers);
    return weft_fail_together(trainer->model->context, status);
}
