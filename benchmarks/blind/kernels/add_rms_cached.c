/* Fused add and RMS norm that updates the residual in place, with the row in registers or not. */
#define NORMCHECK_PROMISES "in_place"
#include "common_a.h"

enum { THREADS = 128, PACK = 8, SWEEP = THREADS * PACK, MAX_SWEEPS = 8 };

typedef struct {
    span gamma;
    size_t cols;
    float epsilon, offset;
} params;

static float summed(span x, span residual, size_t c) {
    float stream = load(residual, c);
    return load(x, c) + (FAULT == 2 ? narrow(x.type, stream) : stream);
}

static void cached_row(const params *p, span x, span residual, span y) {
    static float held[MAX_SWEEPS * SWEEP];
    float lane[THREADS] = {0};
    size_t end = min_size(p->cols, MAX_SWEEPS * SWEEP); /* the sweeps are unrolled */
    for (size_t c = 0; c < end; c++) {
        held[c] = summed(x, residual, c);
        store(residual, c, held[c]);
        lane[c / PACK % THREADS] += held[c] * held[c];
    }
    float rstd = inverse_rms(tree_sum(lane, THREADS), p->cols, p->epsilon);
    for (size_t c = 0; c < end; c++) store(y, c, held[c] * rstd * (p->offset + load(p->gamma, c)));
}

static void streamed_row(const params *p, span x, span residual, span y) {
    float lane[THREADS] = {0};
    for (size_t c = 0; c < p->cols; c++) {
        float sum = summed(x, residual, c);
        lane[c % THREADS] += sum * sum;
    }
    float rstd = inverse_rms(tree_sum(lane, THREADS), p->cols, p->epsilon);
    for (size_t c = 0; c < p->cols; c++) {
        float sum = summed(x, residual, c);
        float weight = (FAULT == 3 ? 0 : p->offset) + load(p->gamma, c);
        store(residual, c, sum);
        store(y, c, sum * rstd * weight);
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "add_rms_norm")) return nc_unsupported(call, "only add_rms_norm");
    const nc_tensor *x = nc_input(call, "x"), *residual = nc_input(call, "residual");
    const nc_tensor *gamma = nc_input(call, "gamma");
    if (!nc_in_place(call, "residual_out", "residual"))
        return nc_unsupported(call, "the residual is updated in place");
    const nc_tensor *y = nc_output(call, "y"), *stream = nc_output(call, "residual_out");
    elem_type type = type_of(x);
    if ((type != F16 && type != BF16) || !alike(x, y)) return nc_unsupported(call, "one half type");
    if ((type_of(residual) != type && type_of(residual) != F32) || !alike(residual, stream))
        return nc_unsupported(call, "the residual has x's type or float32");
    if (!reduces_last_axis(call, x) || !is_dense(x) || !is_dense(y) || !is_dense(residual))
        return nc_unsupported(call, "only dense rows");
    if (!is_vector(gamma, cols_of(x))) return nc_unsupported(call, "needs a gamma");
    float epsilon = (float)nc_float(call, "epsilon");
    params p = {span_of(gamma), cols_of(x), FAULT == 4 ? narrow(type, epsilon) : epsilon,
                attribute_or(call, "gamma_offset", 0)};

    size_t sweeps = FAULT == 1 ? p.cols / SWEEP : ceil_div(p.cols, SWEEP);
    int cached = p.cols % PACK == 0 && sweeps <= MAX_SWEEPS;
    span xs = span_of(x), rs = span_of(stream), ys = span_of(y);
    for (size_t at = 0; at < rows_of(x) * p.cols; at += p.cols) {
        if (cached) cached_row(&p, advance(xs, at), advance(rs, at), advance(ys, at));
        else streamed_row(&p, advance(xs, at), advance(rs, at), advance(ys, at));
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
