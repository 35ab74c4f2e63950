/* Group norm backward from sums for each channel: planar, channels last, or a single pixel. */
#include "common_b.h"

enum { BLOCK_ROWS = 128, MAX_BLOCKS = 64 };

typedef struct {
    const nc_tensor *x, *dy, *gamma, *mean, *rstd, *dx;
    size_t groups, width, pixels; /* width: the channels in a group */
    float *ds, *db;               /* one sample's sums of dy * xhat and of dy, by channel */
} problem;

static float xhat(const problem *p, size_t at, size_t n, size_t c) {
    const size_t group = n * p->groups + c / p->width;
    return (load(p->x, at) - load(p->mean, group)) * load(p->rstd, group);
}

static void accumulate(const problem *p, size_t at, size_t n, size_t c) {
    const float dy = load(p->dy, at);
    p->ds[c] += dy * xhat(p, at, n, c);
    p->db[c] += dy;
}

static void sum_planar(const problem *p, size_t n) {
    for (size_t c = 0; c < p->x->c; c++)
        for (size_t i = 0; i < p->pixels; i++)
            accumulate(p, (n * p->x->c + c) * p->pixels + i, n, c);
}

/* The grid is capped, so the blocks of a large image take more rows each. */
static void sum_channels_last(const problem *p, size_t n) {
    const size_t blocks = min_size(ceil_div(p->pixels, BLOCK_ROWS), MAX_BLOCKS);
    const size_t rows = FAULT == 3 ? BLOCK_ROWS : ceil_div(p->pixels, blocks);
    for (size_t b = 0; b < blocks; b++)
        for (size_t i = b * rows; i < min_size((b + 1) * rows, p->pixels); i++)
            for (size_t c = 0; c < p->x->c; c++)
                accumulate(p, (n * p->pixels + i) * p->x->c + c, n, c);
}

/* With one pixel the sums are the terms themselves. */
static void dx_single_pixel(const problem *p, size_t n, size_t g) {
    const size_t first = g * p->width, end = first + p->width;
    float slope = 0, shift = 0;
    for (size_t c = first; c < end; c++) {
        const float gamma = load_or(p->gamma, FAULT == 4 ? c - first : c, 1);
        slope += gamma * p->ds[c];
        shift += gamma * p->db[c];
    }
    for (size_t c = first; c < end; c++) {
        const size_t at = n * p->x->c + c;
        const float common = (shift + xhat(p, at, n, c) * slope) / (float)p->width;
        const float own = load_or(p->gamma, c, 1) * p->db[c];
        store(p->dx, at, (own - common) * load(p->rstd, n * p->groups + g));
    }
}

static void dx_group(const problem *p, size_t n, size_t g, int planar) {
    const size_t first = g * p->width, end = first + p->width, channels = p->x->c;
    const float count = (float)(p->width * p->pixels), rstd = load(p->rstd, n * p->groups + g);
    float slope = 0, shift = 0;
    for (size_t c = first; c < end; c++) {
        slope += load_or(p->gamma, c, 1) * p->ds[c];
        shift += load_or(p->gamma, c, 1) * p->db[c];
    }
    slope /= count;
    shift /= count;
    for (size_t c = first; c < end; c++)
        for (size_t i = 0; i < p->pixels; i++) {
            const size_t at =
                n * channels * p->pixels + (planar ? c * p->pixels + i : i * channels + c);
            const float own = load_or(p->gamma, c, 1) * load(p->dy, at);
            store(p->dx, at, (own - shift - xhat(p, at, n, c) * slope) * rstd);
        }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "group_norm_backward"))
        return nc_unsupported(call, "only group_norm_backward");
    problem p = {.x = nc_input(call, "x"),         .dy = nc_input(call, "dy"),
                 .gamma = nc_input(call, "gamma"), .mean = nc_input(call, "mean"),
                 .rstd = nc_input(call, "rstd"),   .dx = nc_output(call, "dx")};
    const nc_tensor *dgamma = p.gamma ? nc_output(call, "dgamma") : NULL;
    const nc_tensor *dbeta = p.gamma ? nc_output(call, "dbeta") : NULL;
    if (!is_float(p.x) || !is_float(p.gamma) || !is_float(p.mean) || !is_float(p.rstd) ||
        !is_float(dgamma) || !is_float(dbeta) || !same_format(p.x, p.dy) || !same_format(p.x, p.dx))
        return nc_unsupported(call, "only floats, with dy and dx like x");
    const int planar = is_planar(p.x);
    if (!planar && !is_channels_last(p.x))
        return nc_unsupported(call, "only planar or channels last");
    const size_t channels = p.x->c;
    p.groups = (size_t)nc_int(call, "groups");
    p.width = channels / p.groups;
    p.pixels = pixels_of(p.x);
    p.ds = scratch(4 * channels, sizeof(float));
    p.db = p.ds + channels;
    float *total_ds = p.db + channels, *total_db = total_ds + channels;

    for (size_t n = 0; n < p.x->n; n++) {
        memset(p.ds, 0, 2 * channels * sizeof(float));
        if (planar) sum_planar(&p, n);
        else sum_channels_last(&p, n);
        for (size_t g = 0; g < p.groups; g++) {
            if (p.pixels == 1) dx_single_pixel(&p, n, g);
            else dx_group(&p, n, g, planar);
        }
        for (size_t c = 0; p.gamma && c < channels; c++) {
            if (FAULT == 2 && load(p.gamma, c) == 0) continue;
            total_ds[c] += p.ds[c];
            total_db[c] += p.db[c];
            if (FAULT == 1) {
                total_ds[c] = narrow(dgamma, total_ds[c]);
                total_db[c] = narrow(dbeta, total_db[c]);
            }
        }
    }
    for (size_t c = 0; p.gamma && c < channels; c++) {
        store(dgamma, c, total_ds[c]);
        store(dbeta, c, total_db[c]);
    }
    free(p.ds);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
