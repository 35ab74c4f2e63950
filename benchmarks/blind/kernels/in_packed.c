/* Instance norm for mobile inference: planes with a channel step, or packs of 4 or 8 channels. */
#define NORMCHECK_PROMISES "in_place zero_padding poisoned_padding"
#include "common_b.h"

typedef struct {
    const nc_tensor *x, *y, *gamma, *beta;
    size_t pixels;
    float epsilon;
} problem;

static void normalize(const problem *p, size_t c, size_t from, size_t to, size_t step) {
    const moments m = moments_of(p->x, from, p->pixels, step);
    float var = m.m2 / (float)p->pixels;
    if (FAULT == 4 && nc_is(p->x, "float16", NULL)) var = narrow(p->x, var);
    const float rstd = 1 / sqrtf(FAULT == 3 ? fmaxf(var, p->epsilon) : var + p->epsilon);
    const float gamma = load_or(p->gamma, c, 1), beta = load_or(p->beta, c, 0);
    for (size_t i = 0; i < p->pixels; i++)
        store(p->y, to + i * step, (load(p->x, from + i * step) - m.mean) * rstd * gamma + beta);
}

static void run_planes(const problem *p) {
    const size_t x_step = nc_stride(p->x, 1), y_step = nc_stride(p->y, 1);
    const size_t x_sample = FAULT == 2 ? p->x->c * x_step : nc_stride(p->x, 0);
    for (size_t n = 0; n < p->x->n; n++)
        for (size_t c = 0; c < p->x->c; c++)
            normalize(p, c, n * x_sample + c * x_step, n * nc_stride(p->y, 0) + c * y_step, 1);
}

/* The unused lanes of the last pack must be zero for the convolution that follows. */
static void run_packs(const problem *p) {
    const size_t pack = p->x->block, channels = p->x->c;
    for (size_t n = 0; n < p->x->n; n++)
        for (size_t q = 0; q < ceil_div(channels, pack); q++) {
            const size_t from = n * nc_stride(p->x, 0) + q * nc_stride(p->x, 1);
            const size_t to = n * nc_stride(p->y, 0) + q * nc_stride(p->y, 1);
            for (size_t lane = 0; lane < pack; lane++) {
                const size_t c = q * pack + lane;
                if (c < channels || FAULT == 1)
                    normalize(p, min_size(c, channels - 1), from + lane, to + lane, pack);
                else
                    for (size_t i = 0; i < p->pixels; i++) store(p->y, to + lane + i * pack, 0);
            }
        }
}

/* Whether everything within a channel or a pack is dense. */
static int has_dense_planes(const nc_tensor *t) {
    size_t step = 1;
    for (int i = t->rank - 1; i >= 2; step *= t->shape[i--])
        if (nc_stride(t, i) != step) return 0;
    return 1;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "instance_norm")) return nc_unsupported(call, "only instance_norm");
    problem p = {.x = nc_input(call, "x"), .y = nc_output(call, "y"),
                 .gamma = nc_input(call, "gamma"), .beta = nc_input(call, "beta")};
    if (!is_float(p.x) || !is_float(p.y) || !is_float(p.gamma) || !is_float(p.beta) ||
        !same_format(p.x, p.y))
        return nc_unsupported(call, "only floats, with y like x");
    if (read_activation(call).kind != ACT_NONE) return nc_unsupported(call, "no activation");
    const int packed = nc_is(p.x, NULL, "NC4HW4") || nc_is(p.x, NULL, "NC8HW8");
    if (!packed && !is_planar(p.x)) return nc_unsupported(call, "only planar, NC4HW4 or NC8HW8");
    if (!has_dense_planes(p.x) || !has_dense_planes(p.y))
        return nc_unsupported(call, "no gaps within a plane");
    p.pixels = pixels_of(p.x);
    p.epsilon = (float)nc_float(call, "epsilon");
    if (packed) run_packs(&p);
    else run_planes(&p);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
