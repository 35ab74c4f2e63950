/* RMS norm backward on strided rows: narrow rows two at a time, wide ones staged in memory. */
#include "common_b.h"

enum { VECTOR = 8, NARROW_LIMIT = 2048 };

typedef struct {
    const nc_tensor *x, *dy, *gamma, *rstd, *dx;
    size_t rows, width, x_stride, dy_stride, dx_stride;
    float offset, *dgamma;
} problem;

/* Writes one row of dx and adds its share of dgamma. `scaled` has room for a row. */
static void backward_row(const problem *p, size_t row, float *scaled, int staged) {
    const size_t x_at = row * p->x_stride, dy_at = row * p->dy_stride;
    const float rstd = load(p->rstd, row);
    float lanes[VECTOR] = {0};
    for (size_t i = 0; i < p->width; i++) {
        const float xhat = load(p->x, x_at + i) * rstd, dy = load(p->dy, dy_at + i);
        const float gamma = load(p->gamma, i), weighted = dy * (gamma + p->offset);
        scaled[i] = FAULT == 4 && staged ? narrow(p->x, weighted) : weighted;
        lanes[i % VECTOR] += xhat * (FAULT == 2 ? dy * gamma : weighted);
        p->dgamma[i] += dy * xhat;
    }
    for (int half = VECTOR / 2; half; half /= 2)
        for (int k = 0; k < half; k++) lanes[k] += lanes[k + half];
    const float slope = lanes[0] / (float)p->width;
    for (size_t i = 0; i < p->width; i++) {
        const float xhat = load(p->x, x_at + i) * rstd;
        store(p->dx, row * p->dx_stride + i, (scaled[i] - xhat * slope) * rstd);
    }
}

static void run_narrow(const problem *p) {
    float registers[NARROW_LIMIT];
    for (size_t row = 0; row < p->rows; row += 2) {
        backward_row(p, row, registers, 0);
        if (FAULT == 3 || row + 1 < p->rows)
            backward_row(p, min_size(row + 1, p->rows - 1), registers, 0);
    }
}

static void run_wide(const problem *p) {
    float *stage = scratch(p->width, sizeof(float));
    for (size_t row = 0; row < p->rows; row++) backward_row(p, row, stage, 1);
    free(stage);
}

/* The step from row to row, or 0 if the tensor is no matrix with dense rows. */
static size_t row_step(const nc_tensor *t) {
    if (nc_stride(t, t->rank - 1) != 1) return 0;
    for (int i = 0; i + 2 < t->rank; i++)
        if (nc_stride(t, i) != nc_stride(t, i + 1) * t->shape[i + 1]) return 0;
    return nc_row_stride(t);
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "rms_norm_backward")) return nc_unsupported(call, "only rms_norm_backward");
    problem p = {.x = nc_input(call, "x"),         .dy = nc_input(call, "dy"),
                 .gamma = nc_input(call, "gamma"), .rstd = nc_input(call, "rstd"),
                 .dx = nc_output(call, "dx")};
    if (!p.gamma) return nc_unsupported(call, "gamma is required");
    const nc_tensor *dgamma = nc_output(call, "dgamma");
    if (!is_float(p.x) || !is_float(p.gamma) || !is_float(p.rstd) || !is_float(dgamma) ||
        !same_format(p.x, p.dy) || !same_format(p.x, p.dx))
        return nc_unsupported(call, "only floats, with dy and dx like x");
    reduction r;
    if (!(nc_is(p.x, NULL, "NCW") || is_channels_last(p.x)) || !split_axes(call, p.x, &r) ||
        r.first != p.x->rank - 1 || p.gamma->count != r.length)
        return nc_unsupported(call, "only the last axis, with one gamma for all rows");
    if (r.length % VECTOR) return nc_unsupported(call, "only multiples of 8 columns");
    p.rows = r.outer;
    p.width = r.length;
    p.x_stride = row_step(p.x);
    p.dy_stride = row_step(p.dy);
    p.dx_stride = row_step(p.dx);
    if (!p.x_stride || !p.dy_stride || !p.dx_stride)
        return nc_unsupported(call, "only dense rows at one stride");
    if (FAULT == 1) p.dy_stride = p.dx_stride;
    p.offset = (float)attr_or(call, "gamma_offset", 0);
    p.dgamma = scratch(p.width, sizeof(float));
    if (p.width <= NARROW_LIMIT) run_narrow(&p);
    else run_wide(&p);
    for (size_t i = 0; i < p.width; i++) store(dgamma, i, p.dgamma[i]);
    free(p.dgamma);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
