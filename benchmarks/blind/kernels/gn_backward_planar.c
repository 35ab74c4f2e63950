/* float32 group norm backward from per-channel sums, with a special case for 1x1 planes. */
#include "common.h"

enum { LANES = 8 };

typedef struct { float dy, dot; } sums;

static sums plane_sums(const float *x, const float *dy, size_t n, float mean, float rstd) {
    sums lanes[LANES] = {{0}}, all = {0};
    size_t end = FAULT == 2 && n > LANES ? n - n % LANES : n;
    for (size_t i = 0; i < end; i++) {
        lanes[i % LANES].dy += dy[i];
        lanes[i % LANES].dot += dy[i] * ((x[i] - mean) * rstd);
    }
    for (size_t l = 0; l < LANES; l++) all = (sums){all.dy + lanes[l].dy, all.dot + lanes[l].dot};
    return all;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "group_norm_backward"))
        return nc_unsupported(call, "only group_norm_backward");
    tensor x = nc_input(call, "x"), dy = nc_input(call, "dy"), gamma = nc_input(call, "gamma");
    tensor means = nc_input(call, "mean"), rstds = nc_input(call, "rstd");
    tensor dx = nc_output(call, "dx");
    tensor dgamma = nc_output(call, "dgamma"), dbeta = nc_output(call, "dbeta");
    if (!is_dtype(x, "float32") || !channels_first(x) || !is_like(dy, x) || !is_like(dx, x) ||
        !is_dtype(gamma, "float32"))
        return nc_unsupported(call, "only float32, channels first");
    (void)nc_float(call, "epsilon"); /* already in the saved rstd */
    size_t groups = nc_int(call, "groups"), size = x->c / groups, plane = plane_size(x);
    float count = size * (FAULT == 4 ? x->h * x->w : plane), *out = dx->data;
    const float *in = x->data, *d = dy->data;

    sums *totals = zeros(x->c, sizeof *totals);
    for (size_t unit = 0; unit < x->n * groups; unit++) {
        size_t first = unit % groups * size, base = unit * size * plane;
        float mean = load(means, unit), rstd = load(rstds, unit), sum = 0, dot = 0;
        for (size_t k = 0; k < size; k++) {
            size_t at = base + k * plane, c = first + k;
            sums s = plane == 1 ? (sums){d[at], d[at] * ((in[at] - mean) * rstd)}
                                : plane_sums(in + at, d + at, plane, mean, rstd);
            float weight = load_or(gamma, FAULT == 1 && plane == 1 ? k : c, 1);
            sum += s.dy * weight;
            dot += s.dot * weight;
            totals[c].dot += s.dot;
            totals[c].dy = FAULT == 3 ? s.dy : totals[c].dy + s.dy;
        }
        for (size_t i = 0; i < size * plane; i++) {
            float g = d[base + i] * load_or(gamma, first + i / plane, 1);
            out[base + i] = rstd * (g - sum / count - (in[base + i] - mean) * rstd * (dot / count));
        }
    }
    for (size_t c = 0; gamma && c < x->c; c++) {
        store(dgamma, c, totals[c].dot);
        store(dbeta, c, totals[c].dy);
    }
    free(totals);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
