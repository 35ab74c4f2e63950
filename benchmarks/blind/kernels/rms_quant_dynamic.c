/* RMS norm with dynamic int8 or float8 quantization, for each token or each group of channels. */
#include "common_a.h"

enum { WARP = 32, THREADS = 256, PACK = 4 };

typedef struct {
    span gamma;
    const nc_tensor *y;
    size_t cols;
    float epsilon, offset, qmax, upper, least;
} params;

/* A maximum that keeps NaN, so that a spoilt row shows in its scale. */
static float larger(float a, float b) { return a > b || isnan(a) ? a : b; }

static float row_rstd(const params *p, span x) {
    float lane[THREADS] = {0};
    for (size_t c = 0; c < p->cols; c++) lane[c / PACK % THREADS] += load(x, c) * load(x, c);
    return inverse_rms(tree_sum(lane, THREADS), p->cols, p->epsilon);
}

static float normalized(const params *p, span x, float rstd, size_t c) {
    return load(x, c) * rstd * (p->offset + load(p->gamma, c));
}

static float scale_for(const params *p, float peak, float upper) {
    if (peak > upper) peak = upper;
    if (FAULT == 4) return larger(peak, p->least) / p->qmax;
    return larger(peak / p->qmax, p->least);
}

static void put_code(const params *p, size_t at, float value, float scale) {
    float code = scale == 0 && FAULT != 1 ? 0 : value / scale;
    if (code > p->qmax) code = p->qmax;
    if (code < -p->qmax) code = -p->qmax;
    nc_set(p->y, at, code);
}

static void token_row(const params *p, span x, size_t at, float *scale) {
    float rstd = row_rstd(p, x), warp_peak[THREADS / WARP] = {0};
    size_t threads = min_size(p->cols / PACK, THREADS);
    for (size_t c = 0; c < p->cols; c++) {
        float *own = &warp_peak[c / PACK % threads / WARP];
        *own = larger(*own, fabsf(normalized(p, x, rstd, c)));
    }
    size_t warps = FAULT == 3 ? threads / WARP : ceil_div(threads, WARP);
    for (size_t w = 1; w < warps; w++) warp_peak[0] = larger(warp_peak[0], warp_peak[w]);
    *scale = scale_for(p, warp_peak[0], p->upper);
    for (size_t c = 0; c < p->cols; c++) put_code(p, at + c, normalized(p, x, rstd, c), *scale);
}

static void grouped_row(const params *p, span x, size_t at, size_t group, float *scale) {
    float rstd = row_rstd(p, x);
    for (size_t base = 0; base < p->cols; base += group, scale++) {
        float peak = 0;
        for (size_t c = base; c < base + group; c++)
            peak = larger(peak, fabsf(normalized(p, x, rstd, c)));
        *scale = scale_for(p, peak, FAULT == 2 ? INFINITY : p->upper);
        for (size_t c = base; c < base + group; c++)
            put_code(p, at + c, normalized(p, x, rstd, c), *scale);
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "rms_norm_quant")) return nc_unsupported(call, "only rms_norm_quant");
    const nc_tensor *x = nc_input(call, "x"), *gamma = nc_input(call, "gamma");
    const nc_tensor *y = nc_output(call, "y"), *scale = nc_output(call, "scale");
    int is_int8 = nc_is(y, "int8", NULL);
    if (type_of(x) == OTHER || type_of(scale) != F32 ||
        !(is_int8 || nc_is(y, "float8_e4m3fn", NULL)))
        return nc_unsupported(call, "only floats to int8 or float8_e4m3fn");
    if (!same_layout(x, y) || !reduces_last_axis(call, x) || !has_dense_rows(x) || !is_dense(y) ||
        !is_dense(scale))
        return nc_unsupported(call, "only contiguous rows, and dense outputs");
    size_t cols = cols_of(x), group = (size_t)nc_int(call, "block");
    if (cols % PACK) return nc_unsupported(call, "the width must be a multiple of 4");
    if (group && ((group != 64 && group != 128) || cols % group || !nc_is(x, NULL, "NC")))
        return nc_unsupported(call, "only whole groups of 64 or 128, in NC");
    if (!is_vector(gamma, cols)) return nc_unsupported(call, "needs a gamma");
    params p = {span_of(gamma), y, cols, (float)nc_float(call, "epsilon"),
                attribute_or(call, "gamma_offset", 0),
                attribute_or(call, "qmax", is_int8 ? 127 : 448),
                attribute_or(call, "upper", INFINITY), attribute_or(call, "least", 0)};

    span xs = span_of(x);
    float *scales = (float *)scale->data;
    for (size_t row = 0; row < rows_of(x); row++) {
        span in = advance(xs, row_start(x, row));
        if (group) grouped_row(&p, in, row * cols, group, scales + row * (cols / group));
        else token_row(&p, in, row * cols, scales + row);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
