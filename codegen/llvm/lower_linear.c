/* Matrix products: the choice between GEMM and GEMV. */
#include "codegen/llvm/lower_linear.h"

#include <assert.h>
#include <math.h>

static_assert((int)CPU_MAX_EXTRAS == (int)WEFT_MAX_EXTRAS &&
                  (int)CPU_EPILOGUE_EXTRA == (int)WEFT_EPILOGUE_EXTRA,
              "kernels number the epilogue's operands as the graph does");

void weft_cpu_keep_weights(weft_lowering *lowering, int port, cpu_linear_config *config,
                           cpu_linear_args *args) {
    /* Codes are read in whole vectors, so the ups of a transposed pair must start at one. */
    bool in_vectors = !config->w_transposed || config->halves == 1 || config->interleaved ||
                      args->columns % CPU_LANES == 0;
    weft_quantised_layout layout = {0};
    if (in_vectors && !config->x_transposed)
        layout = weft_lowering_keep_quantised(lowering, port);
    if (layout.encoding) {
        config->weight_dtype = layout.encoding == WEFT_MXFP4 ? CPU_MXFP4 : CPU_F8E4M3;
        config->scale_block = layout.block;
        args->w_row_bytes = layout.row_bytes;
        args->scales = weft_slot_offset(layout.scales_offset);
        args->scales_row_bytes = layout.row_scales * layout.scale_bytes;
    } else {
        weft_dtype dtype = weft_keep_as_stored(lowering, port);
        config->weight_dtype = dtype;
        args->w_row_bytes = weft_width(&lowering->call->in[port]) * (int64_t)weft_dtype_size(dtype);
    }
}

int64_t weft_cpu_rows_at_once(const weft_lowering *lowering, bool one_row) {
    return one_row ? 1 : weft_cpu_tuning(lowering)->tile_vectors > 1 ? 4 : 2;
}

int64_t weft_cpu_gemv_workspace(const cpu_linear_config *config) {
    int64_t rows = config->rows_at_once == 1 ? 1 : CPU_GEMV_ROWS;
    return (int64_t)sizeof(cpu_gemv_workspace) +
           rows * cpu_vectors(config->depth) * WEFT_VECTOR_BYTES;
}

int64_t weft_cpu_panels_bytes(const weft_lowering *lowering, int64_t rows) {
    int64_t tile_rows = weft_cpu_tuning(lowering)->tile_rows;
    return weft_ceil_div(rows, tile_rows) * (tile_rows * CPU_GEMM_TOKENS + CPU_PANEL_SLACK) *
           (int64_t)sizeof(float);
}

static void choose_gemv(const weft_lowering *lowering, const weft_matmul *matmul,
                        cpu_linear_config *config, weft_cpu_launch *launch) {
    config->rows_at_once = weft_cpu_rows_at_once(lowering, matmul->rows == 1);
    int64_t rows = weft_round_up(matmul->rows, config->rows_at_once);
    int64_t vectors = cpu_vectors(matmul->depth);
    launch->kernel = WEFT_CPU_gemv;
    launch->workspace_bytes = weft_cpu_gemv_workspace(config);
    launch->tasks =
        weft_cpu_tasks(lowering, cpu_vectors(matmul->columns),
                       CPU_LANES * config->halves * (vectors + 1) * (WEFT_STREAMING_CYCLES + rows));
}

/* With a transposed x, a task packs its rows as well as its strips. So tasks are few, and blocks of
 * rows are low enough for a task to cover several strips. A strip costs about four tiles of rows.
 */
static void share_panels(const weft_lowering *lowering, const cpu_machine *machine, int64_t tiles,
                         cpu_linear_args *args, weft_cpu_launch *launch) {
    launch->tasks = weft_min(launch->tasks, 2 * weft_cpu_threads(lowering));
    int64_t each = weft_ceil_div(tiles, launch->tasks);
    int64_t height = weft_max((int64_t)(2 * sqrt((double)each)),
                              weft_ceil_div(each, weft_ceil_div(args->columns, CPU_STRIP)));
    height = weft_min(height, CPU_GEMM_ROWS / machine->tile_rows);
    args->block_rows = height * machine->tile_rows;
    launch->workspace_bytes += weft_cpu_panels_bytes(lowering, args->block_rows);
}

static void choose_gemm(const weft_lowering *lowering, const weft_matmul *matmul,
                        cpu_linear_args *args, weft_cpu_launch *launch) {
    const cpu_machine *machine = weft_cpu_tuning(lowering);
    int64_t tiles = weft_ceil_div(matmul->rows, machine->tile_rows) *
                    weft_ceil_div(matmul->features, CPU_STRIP);
    launch->kernel = WEFT_CPU_gemm;
    launch->workspace_bytes = sizeof(cpu_gemm_workspace);
    launch->tasks = weft_cpu_tasks(
        lowering, tiles, machine->tile_rows * cpu_vectors(CPU_STRIP) * (matmul->depth + 8));
    args->block_rows = CPU_GEMM_ROWS;
    if (matmul->x_transposed)
        share_panels(lowering, machine, tiles, args, launch);
}

weft_status weft_cpu_lower_linear(weft_lowering *lowering) {
    weft_matmul matmul = weft_call_matmul(lowering->call);
    cpu_linear_config config = {
        .depth = matmul.x_transposed ? 0 : matmul.depth,
        .dtype = matmul.dtype,
        .out_dtype = matmul.out_dtype,
        .has_bias = matmul.has_bias,
        .halves = matmul.pairing == WEFT_UNPAIRED ? 1 : 2,
        .interleaved = matmul.pairing == WEFT_INTERLEAVED,
        .extra_count = matmul.extra_count,
        .w_transposed = matmul.w_transposed,
        .x_transposed = matmul.x_transposed,
    };
    cpu_linear_args args = {.rows = matmul.rows, .columns = matmul.columns, .depth = matmul.depth};
    weft_cpu_keep_weights(lowering, WEFT_LINEAR_W, &config, &args);
    weft_pointer pointers[5 + CPU_MAX_EXTRAS] = {
        WEFT_POINTER(cpu_linear_args, x, WEFT_SLOT_IN + WEFT_LINEAR_X),
        WEFT_POINTER(cpu_linear_args, w, WEFT_SLOT_IN + WEFT_LINEAR_W),
        WEFT_POINTER(cpu_linear_args, scales, WEFT_SLOT_IN + WEFT_LINEAR_W),
        matmul.has_addend
            ? (weft_pointer)WEFT_POINTER(cpu_linear_args, addend, WEFT_SLOT_IN + WEFT_LINEAR_ADDEND)
            : (weft_pointer)WEFT_POINTER(cpu_linear_args, bias, WEFT_SLOT_IN + WEFT_LINEAR_BIAS),
        WEFT_POINTER(cpu_linear_args, y, WEFT_SLOT_OUT),
    };
    weft_cpu_launch launch = {
        WEFT_CPU_CONFIG(config),  .formula = &matmul.epilogue, .args = &args,
        .args_size = sizeof args, .pointers = pointers,        .pointer_count = 5,
    };
    for (int i = 0; i < matmul.extra_count; i++) {
        config.extras[i] = (cpu_operand){matmul.extras[i].dtype, matmul.extras[i].column_stride};
        args.extras[i].row_stride = matmul.extras[i].row_stride;
        pointers[launch.pointer_count++] = (weft_pointer)WEFT_POINTER(
            cpu_linear_args, extras[i].data, WEFT_SLOT_IN + WEFT_LINEAR_EXTRA + i);
    }
    if (matmul.rows <= CPU_GEMV_ROWS && !matmul.x_transposed)
        choose_gemv(lowering, &matmul, &config, &launch);
    else
        choose_gemm(lowering, &matmul, &args, &launch);
    return weft_cpu_emit(lowering, &launch);
}
