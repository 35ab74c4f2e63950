/* Layer norm from a tile compiler: one masked block for a short row, merged tiles for a long. */
#include "common.h"

enum { MAX_BLOCK = 2048, TILE = 1024 };

static float tree_sum(float *values, size_t block) {
    for (size_t step = block / 2; step; step /= 2)
        for (size_t i = 0; i < step; i++) values[i] += values[i + step];
    return values[0];
}

static moments one_block(tensor x, size_t base, size_t width) {
    float row[MAX_BLOCK], work[MAX_BLOCK];
    size_t block = 1;
    while (block < width) block *= 2;
    for (size_t i = 0; i < block; i++) work[i] = row[i] = i < width ? load(x, base + i) : 0;
    float mean = tree_sum(work, block) / width;
    for (size_t i = 0; i < block; i++)
        work[i] = i < width || FAULT == 1 ? square(row[i] - mean) : 0;
    return (moments){width, mean, tree_sum(work, block)};
}

static moments many_tiles(tensor x, size_t base, size_t width) {
    moments all = {0};
    for (size_t at = 0; at < width; at += TILE) {
        moments tile = moments_of(x, base + at, min_size(TILE, width - at), 1);
        float within = all.m2 + tile.m2;
        all = merge(all, tile);
        if (FAULT == 2) all.m2 = within;
    }
    return all;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "layer_norm")) return nc_unsupported(call, "only layer_norm");
    tensor x = nc_input(call, "x"), y = nc_output(call, "y");
    tensor gamma = nc_input(call, "gamma"), beta = nc_input(call, "beta");
    if (!is_float(x) || !is_like(y, x) || !is_float(gamma) || !is_float(beta))
        return nc_unsupported(call, "only float32 and half types");
    size_t width = row_width(call, x);
    if (!width) return nc_unsupported(call, "only the innermost axes");
    float epsilon = nc_float(call, "epsilon");
    int has_bias = FAULT == 3 ? gamma && beta : beta != NULL;

    for (size_t base = 0; base < x->count; base += width) {
        moments m = width <= MAX_BLOCK ? one_block(x, base, width) : many_tiles(x, base, width);
        float variance = m.m2 / width;
        float rstd = inv_sqrt(FAULT == 4 ? clamp(variance, epsilon, INFINITY) : variance + epsilon);
        for (size_t i = 0; i < width; i++) {
            float v = (load(x, base + i) - m.mean) * rstd * load_or(gamma, i, 1);
            store(y, base + i, has_bias ? v + load(beta, i) : v);
        }
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
