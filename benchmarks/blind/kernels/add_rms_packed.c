/* Residual add and RMS norm for decoder layers: packs of 8 if the width allows, else scalars. */
#include "common.h"

enum { PACK = 8, MAX_GRID = 65535 };

static float add_packed(tensor x, tensor residual, tensor total, size_t base, size_t width) {
    float lanes[PACK] = {0}, sum = 0;
    for (size_t i = base; i < base + width; i += PACK)
        for (size_t l = 0; l < PACK; l++) {
            float v = narrow(x, load(x, i + l) + load(residual, i + l));
            lanes[l] += square(v);
            store(total, i + l, v);
            if (FAULT == 2) store(residual, i + l, v);
        }
    for (size_t l = 0; l < PACK; l++) sum += lanes[l];
    return sum;
}

static float add_scalar(tensor x, tensor residual, tensor total, size_t base, size_t width) {
    float sum = 0;
    for (size_t i = base; i < base + width; i++) {
        float own = load(x, i), v = narrow(x, own + load(residual, i));
        sum += square(FAULT == 1 ? own : v);
        store(total, i, v);
    }
    return sum;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "add_rms_norm")) return nc_unsupported(call, "only add_rms_norm");
    tensor x = nc_input(call, "x"), residual = nc_input(call, "residual");
    tensor gamma = nc_input(call, "gamma");
    tensor y = nc_output(call, "y"), total = nc_output(call, "residual_out");
    if (!is_half(x) || !is_like(residual, x) || !is_like(y, x) || !is_like(total, x))
        return nc_unsupported(call, "only half types");
    if (!gamma || !is_float(gamma)) return nc_unsupported(call, "needs a float gamma");
    size_t width = row_width(call, x);
    if (!width) return nc_unsupported(call, "only the innermost axes");
    float epsilon = nc_float(call, "epsilon"), offset = nc_float(call, "gamma_offset");
    if (FAULT == 4) epsilon = narrow(x, epsilon);

    size_t rows = x->count / width, grid = min_size(rows, MAX_GRID);
    for (size_t block = 0; block < grid; block++)
        for (size_t row = block; row < (FAULT == 3 ? grid : rows); row += grid) {
            size_t base = row * width;
            float sum = width % PACK ? add_scalar(x, residual, total, base, width)
                                     : add_packed(x, residual, total, base, width);
            float rstd = inv_sqrt(sum / width + epsilon);
            for (size_t i = 0; i < width; i++)
                store(y, base + i, load(total, base + i) * rstd * (load(gamma, i) + offset));
        }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
