/* CPU layer norm in 16 lanes: along contiguous rows, or across pixels for channels-first data. */
#define NORMCHECK_PROMISES "in_place unaligned"
#include "common_a.h"

enum { LANES = 16 };

typedef struct {
    span gamma, beta;
    size_t count, inner;
    float epsilon;
} params;

static float inverse_deviation(const params *p, double squares) {
    double variance = squares / (double)p->count;
    if (FAULT == 4) return (float)(1 / sqrt(variance < p->epsilon ? p->epsilon : variance));
    return (float)(1 / sqrt(variance + p->epsilon));
}

static float affine(const params *p, float xhat, size_t c) {
    if (p->gamma.data) xhat *= load(p->gamma, c);
    else if (FAULT == 2) return xhat;
    return p->beta.data ? xhat + load(p->beta, c) : xhat;
}

static void contiguous_row(const params *p, span x, span y) {
    double sum = 0, squares = 0;
    for (size_t c = 0; c < p->count; c++) sum += load(x, c);
    float mean = (float)(sum / (double)p->count);
    for (size_t base = 0; base < p->count; base += LANES)
        for (size_t c = base; c < base + LANES; c++) {
            int live = c < p->count;
            double centred = (live ? load(x, c) : 0.0f) - mean; /* a masked load gives 0 */
            if (live || FAULT == 3) squares += centred * centred;
        }
    float rstd = inverse_deviation(p, squares);
    for (size_t c = 0; c < p->count; c++) store(y, c, affine(p, (load(x, c) - mean) * rstd, c));
}

static void pixel_tile(const params *p, span x, span y, size_t lanes) {
    double sum[LANES] = {0}, squares[LANES] = {0};
    float mean[LANES], rstd[LANES];
    for (size_t c = 0; c < p->count; c++)
        for (size_t l = 0; l < lanes; l++) sum[l] += load(x, c * p->inner + l);
    for (size_t l = 0; l < lanes; l++) mean[l] = (float)(sum[l] / (double)p->count);
    for (size_t c = 0; c < p->count; c++)
        for (size_t l = 0; l < lanes; l++) {
            double centred = load(x, c * p->inner + l) - mean[l];
            squares[l] += centred * centred;
        }
    for (size_t l = 0; l < lanes; l++) rstd[l] = inverse_deviation(p, squares[l]);
    for (size_t c = 0; c < p->count; c++)
        for (size_t l = 0; l < lanes; l++) {
            size_t at = c * p->inner + l;
            store(y, at, affine(p, (load(x, at) - mean[l]) * rstd[l], c));
        }
}

static void strided_image(const params *p, span x, span y) {
    /* Out of place, a last partial tile steps back to be whole, and redoes some pixels. */
    int may_overlap = p->inner >= LANES && (FAULT == 1 || x.data != y.data);
    for (size_t pixel = 0; pixel < p->inner; pixel += LANES) {
        size_t at = may_overlap ? min_size(pixel, p->inner - LANES) : pixel;
        pixel_tile(p, advance(x, at), advance(y, at), min_size(LANES, p->inner - at));
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "layer_norm")) return nc_unsupported(call, "only layer_norm");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const nc_tensor *gamma = nc_input(call, "gamma"), *beta = nc_input(call, "beta");
    if ((type_of(x) != F32 && type_of(x) != BF16) || !alike(x, y))
        return nc_unsupported(call, "only float32 or bfloat16, in one layout");
    int first, last;
    if (!reduced_run(call, x, &first, &last) || !is_dense(x) || !is_dense(y))
        return nc_unsupported(call, "only adjacent axes of a dense tensor");
    params p = {span_of(gamma), span_of(beta), extent(x, first, last + 1),
                extent(x, last + 1, (int)x->rank), (float)nc_float(call, "epsilon")};
    if ((gamma && !is_vector(gamma, p.count)) || (beta && !is_vector(beta, p.count)))
        return nc_unsupported(call, "only float parameters over the reduced axes");

    span xs = span_of(x), ys = span_of(y);
    for (size_t outer = 0; outer < extent(x, 0, first); outer++) {
        size_t at = outer * p.count * p.inner;
        if (p.inner == 1) contiguous_row(&p, advance(xs, at), advance(ys, at));
        else strided_image(&p, advance(xs, at), advance(ys, at));
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
