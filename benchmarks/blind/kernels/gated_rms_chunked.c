/* Gated RMS norm with the gate on either side: short rows in one block, long ones in chunks. */
#define NORMCHECK_PROMISES "unaligned"
#include "common_a.h"

enum { SHORT_LIMIT = 512, CHUNK = 512 };

typedef struct {
    span gamma;
    size_t cols;
    float epsilon;
    int gate_first;
} params;

static float silu(float z) {
    if (FAULT == 1) return z * (expf(z) / (1 + expf(z)));
    if (FAULT == 4) return z / (1 + expf(-fminf(fmaxf(z, -10.0f), 10.0f)));
    if (z >= 0) return z / (1 + expf(-z));
    float root = expf(0.5f * z); /* exp(z) itself goes subnormal before the result does */
    return z * root * root / (1 + root * root);
}

static float norm_input(const params *p, span x, span z, size_t c) {
    return p->gate_first ? load(x, c) * silu(load(z, c)) : load(x, c);
}

static float finish(const params *p, float xhat, span z, size_t c) {
    if (p->gamma.data) xhat *= load(p->gamma, c);
    return p->gate_first ? xhat : xhat * silu(load(z, c));
}

static void short_row(const params *p, span x, span z, span y) {
    float held[SHORT_LIMIT], lane[SHORT_LIMIT] = {0};
    for (size_t c = 0; c < p->cols; c++) {
        held[c] = norm_input(p, x, z, c);
        lane[c] = held[c] * held[c];
    }
    float rstd = inverse_rms(tree_sum(lane, SHORT_LIMIT), p->cols, p->epsilon);
    for (size_t c = 0; c < p->cols; c++) store(y, c, finish(p, held[c] * rstd, z, c));
}

static void chunked_row(const params *p, span x, span z, span y) {
    float lane[CHUNK] = {0};
    size_t whole = p->cols / CHUNK * CHUNK;
    for (size_t c = 0; c < whole; c++) {
        float v = norm_input(p, x, z, c);
        lane[c % CHUNK] += v * v;
    }
    for (size_t c = whole; c < p->cols; c++) {
        float v = FAULT == 3 ? load(x, c) : norm_input(p, x, z, c);
        lane[c - whole] += v * v;
    }
    float rstd = inverse_rms(tree_sum(lane, CHUNK), p->cols, p->epsilon);
    for (size_t c = 0; c < p->cols; c++)
        store(y, c, finish(p, norm_input(p, x, z, c) * rstd, z, c));
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "gated_rms_norm")) return nc_unsupported(call, "only gated_rms_norm");
    const nc_tensor *x = nc_input(call, "x"), *z = nc_input(call, "z");
    const nc_tensor *gamma = nc_input(call, "gamma"), *y = nc_output(call, "y");
    if (type_of(x) == OTHER || !alike(x, z) || !alike(x, y))
        return nc_unsupported(call, "one float type and one layout");
    if (!reduces_last_axis(call, x) || !has_dense_rows(x) || !has_dense_rows(z) ||
        !has_dense_rows(y))
        return nc_unsupported(call, "only contiguous rows");
    if (gamma && !is_vector(gamma, cols_of(x))) return nc_unsupported(call, "only a float gamma");
    params p = {span_of(gamma), cols_of(x), (float)nc_float(call, "epsilon"),
                text_is(call, "gate", "first")};

    span xs = span_of(x), zs = span_of(z), ys = span_of(y);
    for (size_t row = 0; row < rows_of(x); row++) {
        span in = advance(xs, row_start(x, row)), out = advance(ys, row_start(y, row));
        if (p.cols <= SHORT_LIMIT)
            short_row(&p, in, advance(zs, row_start(FAULT == 2 ? x : z, row)), out);
        else chunked_row(&p, in, advance(zs, row_start(z, row)), out);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
