/* Channels-last group norm with SiLU for diffusion models; large images are split into tiles. */
#include "common.h"

enum { TILE = 256, SPLIT_FROM = 1024, USUAL_GROUPS = 32 };

static moments tile_moments(tensor x, size_t first, size_t pixels, size_t group_size) {
    moments m = {0};
    for (size_t c = 0; c < group_size; c++) m = merge(m, moments_of(x, first + c, pixels, x->c));
    return m;
}

static moments split_moments(tensor x, size_t first, size_t pixels, size_t group_size) {
    moments all = {0};
    for (size_t p = 0; p < pixels; p += TILE) {
        moments m = tile_moments(x, first + p * x->c, min_size(TILE, pixels - p), group_size);
        if (FAULT == 1) m.count = TILE * group_size;
        all = merge(all, m);
    }
    return all;
}

static float silu(tensor x, float v) {
    if (FAULT != 3) return v / (1 + expf(-v));
    float e = narrow(x, expf(v));
    return v * e / (1 + e);
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "group_norm")) return nc_unsupported(call, "only group_norm");
    tensor x = nc_input(call, "x"), y = nc_output(call, "y");
    tensor gamma = nc_input(call, "gamma"), beta = nc_input(call, "beta");
    if (!is_half(x) || !is_layout(x, "NHWC") || !is_like(y, x) || x->c % 2)
        return nc_unsupported(call, "only half types in NHWC, with an even number of channels");
    if (!gamma || !beta || !is_float(gamma) || !is_float(beta))
        return nc_unsupported(call, "needs a float gamma and beta");
    int fused = text_is(call, "activation", "silu");
    if (!fused && nc_text(call, "activation")) return nc_unsupported(call, "only silu");
    float epsilon = nc_float(call, "epsilon");
    size_t groups = nc_int(call, "groups"), size = x->c / groups, pixels = plane_size(x);
    size_t slots = FAULT == 4 ? USUAL_GROUPS : groups;
    int split = pixels >= SPLIT_FROM;

    moments *table = zeros(x->n * slots + groups, sizeof *table);
    for (size_t n = 0; n < x->n; n++)
        for (size_t g = 0; g < groups; g++) {
            size_t first = n * pixels * x->c + g * size;
            table[n * slots + g] = split ? split_moments(x, first, pixels, size)
                                         : tile_moments(x, first, pixels, size);
        }
    size_t pack = split ? 2 : 1;
    for (size_t at = 0; at < x->count; at += pack)
        for (size_t l = 0; l < pack; l++) {
            size_t n = at / (pixels * x->c), c = at % x->c + l;
            moments m = table[n * slots + (FAULT == 2 ? c - l : c) / size];
            float v = (load(x, at + l) - m.mean) * inv_sqrt(m.m2 / m.count + epsilon);
            v = v * load(gamma, c) + load(beta, c);
            store(y, at + l, fused ? silu(x, v) : v);
        }
    free(table);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
