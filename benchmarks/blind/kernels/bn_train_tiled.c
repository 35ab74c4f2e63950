/* Training batch norm: merged planes when channels come first, tiles of channels when last. */
#include "common.h"

enum { TILE = 64 };

static moments planar_moments(tensor x, size_t c) {
    size_t plane = plane_size(x);
    moments all = {0};
    for (size_t n = 0; n < x->n; n++)
        all = merge(all, moments_of(x, (n * x->c + c) * plane, plane, 1));
    return all;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "batch_norm_train")) return nc_unsupported(call, "only batch_norm_train");
    tensor x = nc_input(call, "x"), y = nc_output(call, "y");
    tensor gamma = nc_input(call, "gamma"), beta = nc_input(call, "beta");
    tensor old_mean = nc_input(call, "running_mean"), old_var = nc_input(call, "running_var");
    tensor new_mean = nc_output(call, "new_running_mean"), means = nc_output(call, "mean");
    tensor new_var = nc_output(call, "new_running_var"), rstds = nc_output(call, "rstd");
    if (!is_float(x) || !is_like(y, x) || !is_float(gamma) || !is_float(beta) ||
        !is_float(old_mean) || !is_float(old_var))
        return nc_unsupported(call, "only float32 and half types");
    int last = channels_last(x), unbiased = text_is(call, "running_variance", "unbiased");
    if (!last && !channels_first(x)) return nc_unsupported(call, "only channels first or last");
    size_t plane = plane_size(x), count = x->n * plane, tile = last ? TILE : 1;
    if (count < 2) return nc_unsupported(call, "needs two values in each channel");
    double momentum = nc_float(call, "momentum");
    if (FAULT == 4 && momentum == 0) momentum = 0.9;
    int weighs_new = text_is(call, "momentum_weighs", "new");
    float take = weighs_new ? momentum : 1 - momentum, keep = weighs_new ? 1 - momentum : momentum;
    float epsilon = nc_float(call, "epsilon"), samples = FAULT == 1 && !last ? plane : count;
    float correction = unbiased && samples > 1 ? samples / (samples - 1) : 1;

    for (size_t first = 0; first < x->c; first += tile)
        for (size_t c = first; c < min_size(first + tile, x->c); c++) {
            moments m = last ? moments_of(x, c, count, x->c) : planar_moments(x, c);
            float variance = m.m2 / count, rstd = inv_sqrt(variance + epsilon);
            float scale = rstd * load_or(gamma, c, 1), shift = load_or(beta, c, 0);
            for (size_t i = 0; i < count; i++) {
                size_t at = last ? i * x->c + c : (i / plane * x->c + c) * plane + i % plane;
                store(y, at, (load(x, at) - m.mean) * scale + shift);
            }
            store(means, c, m.mean);
            store(rstds, c, rstd);
            size_t old = FAULT == 2 && last ? c - first : c;
            if (FAULT == 3) variance += epsilon;
            store(new_mean, c, keep * load(old_mean, old) + take * m.mean);
            store(new_var, c, keep * load(old_var, old) + take * (variance * correction));
        }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
