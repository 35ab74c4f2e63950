/* Training batch norm: a block for each planar channel, or channels-last rows split four ways. */
#include "common_b.h"

enum { SPLITS = 4, MIN_SPLIT_ROWS = 256, TILE = 8192 };

/* Planes are reduced in tiles, and the tiles of all samples are merged. */
static moments reduce_planar(const nc_tensor *x, size_t c) {
    const size_t pixels = pixels_of(x);
    moments total = {0, 0, 0};
    for (size_t n = 0; n < x->n; n++) {
        const size_t tiles = FAULT == 4 && pixels > TILE ? pixels / TILE : ceil_div(pixels, TILE);
        for (size_t t = 0; t < tiles; t++) {
            const size_t at = (n * x->c + c) * pixels + t * TILE;
            total = merge_moments(total, moments_of(x, at, min_size(TILE, pixels - t * TILE), 1));
        }
    }
    return total;
}

static moments reduce_rows(const nc_tensor *x, size_t c) {
    const size_t rows = x->n * pixels_of(x);
    const size_t share = rows < MIN_SPLIT_ROWS ? rows : ceil_div(rows, SPLITS);
    moments total = moments_of(x, c, share, x->c);
    for (size_t row = share; row < rows; row += share) {
        const moments part = moments_of(x, row * x->c + c, min_size(share, rows - row), x->c);
        int64_t pairs = (int64_t)total.count * (int64_t)part.count;
        if (FAULT == 3) pairs = (int32_t)pairs;
        const float delta = part.mean - total.mean, count = (float)(total.count + part.count);
        total.mean += delta * ((float)part.count / count);
        total.m2 += part.m2 + delta * delta * ((float)pairs / count);
        total.count += part.count;
    }
    return total;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "batch_norm_train")) return nc_unsupported(call, "only batch_norm_train");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const nc_tensor *gamma = nc_input(call, "gamma"), *beta = nc_input(call, "beta");
    const nc_tensor *old_mean = nc_input(call, "running_mean");
    const nc_tensor *old_var = nc_input(call, "running_var");
    const nc_tensor *new_mean = nc_output(call, "new_running_mean");
    const nc_tensor *new_var = nc_output(call, "new_running_var");
    const nc_tensor *saved_mean = nc_output(call, "mean"), *saved_rstd = nc_output(call, "rstd");
    const nc_tensor *all[] = {x,       y,        gamma,   beta,       old_mean,
                              old_var, new_mean, new_var, saved_mean, saved_rstd};
    for (size_t k = 0; k < sizeof all / sizeof *all; k++)
        if (!is_float(all[k])) return nc_unsupported(call, "only floats");
    if (!gamma || !beta) return nc_unsupported(call, "gamma and beta are required");
    const int planar = is_planar(x);
    if (!same_format(x, y) || (!planar && !is_channels_last(x)))
        return nc_unsupported(call, "only planar or channels last, with y like x");
    const size_t pixels = pixels_of(x), count = x->n * pixels;
    if (count < 2) return nc_unsupported(call, "a channel needs more than one value");

    const float epsilon = (float)nc_float(call, "epsilon");
    const double momentum = nc_float(call, "momentum");
    const int weighs_new = text_is(call, "momentum_weighs", "new");
    const float keep = (float)(weighs_new ? 1 - momentum : momentum);
    const float take = (float)(weighs_new ? momentum : 1 - momentum);
    const int unbiased = text_is(call, "running_variance", "unbiased");
    const size_t samples = FAULT == 1 && x->n > 1 ? x->n : count;
    const float correction = unbiased ? (float)samples / (float)(samples - 1) : 1;

    for (size_t c = 0; c < x->c; c++) {
        const moments m = planar ? reduce_planar(x, c) : reduce_rows(x, c);
        float var = m.m2 / (float)m.count;
        const float rstd = 1 / sqrtf(var + epsilon), g = load(gamma, c), b = load(beta, c);
        for (size_t i = 0; i < count; i++) {
            const size_t at = planar ? (i / pixels * x->c + c) * pixels + i % pixels : i * x->c + c;
            store(y, at, (load(x, at) - m.mean) * rstd * g + b);
        }
        store(saved_mean, c, m.mean);
        store(saved_rstd, c, rstd);
        if (FAULT == 2) var = 1 / (rstd * rstd);
        store(new_mean, c, keep * load(old_mean, c) + take * m.mean);
        store(new_var, c, keep * load(old_var, c) + take * (var * correction));
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
