/* Layer norm for vision models, over any one run of axes: tiles of 16 columns, then single ones. */
#include "common.h"

enum { TILE = 16 };

static void tile_moments(tensor x, size_t first, size_t width, size_t inner, moments *out) {
    float sum[TILE] = {0}, squares[TILE] = {0};
    for (size_t i = 0; i < width; i++)
        for (size_t l = 0; l < TILE; l++) sum[l] += load(x, first + i * inner + l);
    for (size_t i = 0; i < width; i++)
        for (size_t l = 0; l < TILE; l++) {
            float centre = FAULT == 1 ? 0 : sum[l] / width;
            squares[l] += square(load(x, first + i * inner + l) - centre);
        }
    for (size_t l = 0; l < TILE; l++) {
        float m2 = FAULT == 1 ? fmaxf(squares[l] - square(sum[l]) / width, 0) : squares[l];
        out[l] = (moments){width, sum[l] / width, m2};
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "layer_norm")) return nc_unsupported(call, "only layer_norm");
    tensor x = nc_input(call, "x"), y = nc_output(call, "y");
    tensor gamma = nc_input(call, "gamma"), beta = nc_input(call, "beta");
    if (!(is_dtype(x, "float32") || is_dtype(x, "float16")) || !is_like(y, x))
        return nc_unsupported(call, "only float32 and float16");
    if (!gamma || !is_float(gamma) || !is_float(beta))
        return nc_unsupported(call, "needs a float gamma");
    size_t inner = 0, width = reduced_width(call, x, &inner);
    if (!width) return nc_unsupported(call, "only adjacent axes");
    float epsilon = nc_float(call, "epsilon");
    float divisor = FAULT == 3 && width > 1 ? width - 1 : width;

    for (size_t base = 0; base < x->count; base += width * inner)
        for (size_t column = 0, lanes; column < inner; column += lanes) {
            moments m[TILE];
            lanes = inner - column >= TILE ? TILE : 1;
            if (lanes == TILE) tile_moments(x, base + column, width, inner, m);
            else m[0] = moments_of(x, FAULT == 2 ? base : base + column, width, inner);
            for (size_t l = 0; l < lanes; l++) {
                float mean = FAULT == 4 ? narrow(x, m[l].mean) : m[l].mean;
                float rstd = inv_sqrt(m[l].m2 / divisor + epsilon);
                for (size_t i = 0; i < width; i++) {
                    size_t at = base + i * inner + column + l;
                    float v = (load(x, at) - mean) * rstd;
                    store(y, at, v * load(gamma, i) + load_or(beta, i, 0));
                }
            }
        }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
