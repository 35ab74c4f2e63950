/* Mixed-precision batch norm backward: one block for a small channel, slices for a large one. */
#include "common.h"

enum { SLICE = 2048, MAX_SLICES = 32 };

typedef struct { float dy, dot; } sums;

static size_t locate(tensor x, size_t c, size_t i) {
    size_t plane = plane_size(x);
    return (i / plane * x->c + c) * plane + i % plane;
}

static sums reduce(tensor x, tensor dy, size_t c, size_t first, size_t end, float mean) {
    sums s = {0};
    for (size_t i = first; i < end; i++) {
        size_t at = locate(x, c, i);
        float d = load(dy, at), product = d * (load(x, at) - mean);
        s.dy += d;
        s.dot += FAULT == 3 ? narrow(dy, product) : product;
    }
    return s;
}

static sums reduce_sliced(tensor x, tensor dy, size_t c, size_t count, float mean) {
    size_t slices = min_size(ceil_div(count, SLICE), MAX_SLICES);
    size_t length = FAULT == 1 ? SLICE : ceil_div(count, slices);
    sums all = {0};
    for (size_t k = 0; k < slices; k++) {
        sums s = reduce(x, dy, c, k * length, min_size((k + 1) * length, count), mean);
        all = (sums){all.dy + s.dy, all.dot + s.dot};
    }
    return all;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "batch_norm_backward"))
        return nc_unsupported(call, "only batch_norm_backward");
    tensor x = nc_input(call, "x"), dy = nc_input(call, "dy"), gamma = nc_input(call, "gamma");
    tensor means = nc_input(call, "mean"), rstds = nc_input(call, "rstd");
    tensor dx = nc_output(call, "dx");
    tensor dgamma = nc_output(call, "dgamma"), dbeta = nc_output(call, "dbeta");
    if (!(is_dtype(x, "float32") || is_dtype(x, "float16")) || !is_layout(x, "NCHW") ||
        !is_like(dy, x) || !is_like(dx, x))
        return nc_unsupported(call, "only float32 and float16 in NCHW");
    if (!gamma || !is_float(gamma)) return nc_unsupported(call, "needs a float gamma");
    (void)nc_float(call, "epsilon"); /* already in the saved rstd */

    size_t count = x->count / x->c;
    int small = count <= SLICE;
    for (size_t c = 0; c < x->c; c++) {
        float mean = load(means, c), rstd = load(rstds, c), weight = load(gamma, c);
        sums s = small ? reduce(x, dy, c, 0, count, mean) : reduce_sliced(x, dy, c, count, mean);
        float slope = s.dot * rstd / count * (FAULT == 2 && small ? 1 : rstd);
        if (FAULT == 4 && weight == 0) s = (sums){0};
        for (size_t i = 0; i < count; i++) {
            size_t at = locate(x, c, i);
            float v = load(dy, at) - s.dy / count - (load(x, at) - mean) * slope;
            store(dx, at, v * rstd * weight);
        }
        store(dgamma, c, s.dot * rstd);
        store(dbeta, c, s.dy);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
