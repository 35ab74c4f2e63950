/* Half-precision RMS norm for serving: a warp for each short row, a block for each long one. */
#include "common.h"

enum { PACK = 8, WARP = 32, MAX_WARPS = 32, ROWS_PER_BLOCK = 4 };

static float warp_squares(tensor x, size_t base, size_t width, size_t warp, size_t warps) {
    float total = 0;
    for (size_t lane = 0; lane < WARP; lane++) {
        float sum = 0;
        for (size_t i = (warp * WARP + lane) * PACK; i < width; i += warps * WARP * PACK)
            for (size_t j = i; j < i + PACK; j++) {
                float v = square(load(x, base + j));
                sum += FAULT == 3 ? narrow(x, v) : v;
            }
        total += sum;
    }
    return total;
}

static float block_squares(tensor x, size_t base, size_t width) {
    float shared[MAX_WARPS] = {0};
    size_t warps = min_size(ceil_div(width, WARP * PACK), MAX_WARPS);
    for (size_t w = 0; w < warps; w++) shared[w] = warp_squares(x, base, width, w, warps);
    for (size_t step = (FAULT == 1 ? warps : MAX_WARPS) / 2; step; step /= 2)
        for (size_t w = 0; w < step; w++) shared[w] += shared[w + step];
    return shared[0];
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "rms_norm")) return nc_unsupported(call, "only rms_norm");
    tensor x = nc_input(call, "x"), gamma = nc_input(call, "gamma"), y = nc_output(call, "y");
    if (!is_half(x) || !is_like(y, x)) return nc_unsupported(call, "only half types");
    if (!gamma || !is_half(gamma)) return nc_unsupported(call, "needs gamma in a half type");
    size_t width = row_width(call, x);
    if (!width || width % PACK) return nc_unsupported(call, "only rows of a multiple of 8");
    float epsilon = nc_float(call, "epsilon"), offset = nc_float(call, "gamma_offset");
    int is_bfloat = is_dtype(FAULT == 4 ? x : gamma, "bfloat16"), is_short = width <= 512;
    const uint16_t *weights = gamma->data;

    size_t rows = x->count / width, per_block = is_short ? min_size(ROWS_PER_BLOCK, rows) : 1;
    size_t blocks = FAULT == 2 ? rows / per_block : ceil_div(rows, per_block);
    for (size_t row = 0; row < min_size(rows, blocks * per_block); row++) {
        size_t base = row * width;
        float sum = is_short ? warp_squares(x, base, width, 0, 1) : block_squares(x, base, width);
        float rstd = inv_sqrt(sum / width + epsilon);
        for (size_t i = 0; i < width; i++) {
            float g = is_bfloat ? nc_from_bfloat16(weights[i]) : nc_from_float16(weights[i]);
            store(y, base + i, load(x, base + i) * rstd * (g + offset));
        }
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
