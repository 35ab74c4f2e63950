/* RMS norm fused with static float8 quantization: rows that fit are staged, longer ones stream. */
#include "common.h"

enum { TILE = 256, STAGE = 4096, STREAM_TILE = 4096 };

static float staged_mean_square(tensor x, size_t base, size_t width) {
    static float shared[STAGE];
    size_t padded = ceil_div(width, TILE) * TILE;
    float sum = 0;
    for (size_t i = 0; i < width; i++) shared[i] = load(x, base + i);
    if (FAULT != 2) memset(shared + width, 0, (padded - width) * sizeof *shared);
    for (size_t thread = 0; thread < TILE; thread++) {
        float own = 0;
        for (size_t i = thread; i < padded; i += TILE) own += square(shared[i]);
        sum += own;
    }
    return sum / width;
}

static float streamed_mean_square(tensor x, size_t base, size_t width) {
    float sum = 0;
    size_t at = 0;
    for (; at < width; at += STREAM_TILE) {
        float own = 0;
        for (size_t i = at; i < min_size(at + STREAM_TILE, width); i++)
            own += square(load(x, base + i));
        sum += own;
    }
    return sum / (FAULT == 1 ? at : width);
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "rms_norm")) return nc_unsupported(call, "only rms_norm");
    tensor x = nc_input(call, "x"), gamma = nc_input(call, "gamma"), y = nc_output(call, "y");
    if (!is_half(x) || !nc_is(y, "float8_e4m3fn", x->layout))
        return nc_unsupported(call, "only from a half type to float8_e4m3fn");
    if (!gamma || !is_float(gamma)) return nc_unsupported(call, "needs a float gamma");
    size_t width = row_width(call, x);
    if (!width || width % 8) return nc_unsupported(call, "only rows of a multiple of 8");
    float epsilon = nc_float(call, "epsilon"), offset = nc_float(call, "gamma_offset");
    float inverse_scale = 1 / y->scale, largest = FAULT == 3 ? 240 : 448;

    for (size_t base = 0; base < x->count; base += width) {
        float mean_square = width <= STAGE ? staged_mean_square(x, base, width)
                                           : streamed_mean_square(x, base, width);
        float rstd = inv_sqrt(mean_square + epsilon);
        for (size_t i = 0; i < width; i++) {
            float v = load(x, base + i) * rstd * (load(gamma, i) + offset) * inverse_scale;
            if (FAULT == 4 && fabsf(v) < 0x1p-6f) v = 0;
            store(y, base + i, clamp(v, -largest, largest));
        }
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
