/* float32 RMS norm for a CPU runtime: vectors along each row; workers share a lone long row. */
#include "common.h"

enum { LANES = 8, WORKERS = 4, SPLIT_FROM = 2048 };

static float vector_squares(const float *x, size_t n) {
    float lanes[LANES] = {0}, sum = 0;
    size_t body = n - n % LANES;
    for (size_t i = 0; i < body; i += LANES)
        for (size_t l = 0; l < LANES; l++) lanes[l] += square(x[i + l]);
    size_t tail = FAULT == 2 && body && body < n ? n - LANES : body;
    for (size_t i = tail; i < n; i++) sum += square(x[i]);
    for (size_t l = 0; l < LANES; l++) sum += lanes[l];
    return sum;
}

static float inverse_rms(float sum, size_t n, float epsilon) {
    return FAULT == 3 ? 1 / (sqrtf(sum / n) + epsilon) : inv_sqrt(sum / n + epsilon);
}

static void scale(float *y, const float *x, const float *g, size_t n, float rstd, float offset) {
    float absent = FAULT == 4 ? 1 + offset : 1;
    for (size_t i = 0; i < n; i++) y[i] = x[i] * rstd * (g ? g[i] + offset : absent);
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "rms_norm")) return nc_unsupported(call, "only rms_norm");
    tensor x = nc_input(call, "x"), gamma = nc_input(call, "gamma"), y = nc_output(call, "y");
    if (!is_dtype(x, "float32") || !is_dtype(gamma, "float32") || !is_like(y, x))
        return nc_unsupported(call, "only float32");
    size_t width = row_width(call, x);
    if (!width) return nc_unsupported(call, "only the innermost axes");
    float epsilon = nc_float(call, "epsilon"), offset = nc_float(call, "gamma_offset");
    const float *in = x->data, *g = gamma ? gamma->data : NULL;
    float *out = y->data;

    if (x->count == width && width >= SPLIT_FROM) {
        size_t share = ceil_div(width, WORKERS);
        float partial[WORKERS] = {0};
        for (size_t i = 0; i < width; i++) partial[i / share] += square(in[i]);
        float rstd = inverse_rms(partial[0] + partial[1] + partial[2] + partial[3], width, epsilon);
        for (size_t at = 0; at < width; at += share) {
            const float *weights = !g || FAULT == 1 ? g : g + at;
            scale(out + at, in + at, weights, min_size(share, width - at), rstd, offset);
        }
        return NC_OK;
    }
    for (size_t at = 0; at < x->count; at += width) {
        float rstd = inverse_rms(vector_squares(in + at, width), width, epsilon);
        scale(out + at, in + at, g, width, rstd, offset);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
