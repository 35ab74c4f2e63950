/* A sound group norm for any layout: Welford over each channel's plane, merged into its group. */
#include <math.h>

#include "normcheck.h"

typedef struct { float count, mean, m2; } Moments;

static size_t at(const nc_tensor *t, size_t n, size_t c, size_t i) {
    return nc_offset(t, n, c, i / t->w / t->h, i / t->w % t->h, i % t->w);
}

static Moments plane_moments(const nc_tensor *x, size_t n, size_t c) {
    Moments m = {0, 0, 0};
    for (size_t i = 0; i < x->d * x->h * x->w; i++) {
        float value = (float)nc_get(x, at(x, n, c, i)), delta = value - m.mean;
        m.mean += delta / ++m.count;
        m.m2 += delta * (value - m.mean);
    }
    return m;
}

static Moments group_moments(const nc_tensor *x, size_t n, size_t first, size_t width) {
    Moments m = plane_moments(x, n, first);
    for (size_t c = first + 1; c < first + width; c++) {
        Moments next = plane_moments(x, n, c);
        float share = next.count / (m.count + next.count), delta = next.mean - m.mean;
        m.m2 += next.m2 + delta * delta * share * m.count;
        m.mean += delta * share;
        m.count += next.count;
    }
    return m;
}

static int is_float32_or_half(const nc_tensor *t) {
    return !strcmp(t->dtype, "float32") || strstr(t->dtype, "float16") != NULL;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "group_norm")) return nc_unsupported(call, "only group_norm");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const nc_tensor *gamma = nc_input(call, "gamma"), *beta = nc_input(call, "beta");
    if (nc_text(call, "activation")) return nc_unsupported(call, "no activation");
    if (!is_float32_or_half(x) || !is_float32_or_half(y))
        return nc_unsupported(call, "only float32 and the half types");

    const size_t width = x->c / (size_t)nc_int(call, "groups");
    for (size_t n = 0; n < x->n; n++) {
        Moments m = {0, 0, 0};
        for (size_t c = 0; c < x->c; c++) {
            if (c % width == 0) m = group_moments(x, n, c, width);
            float scale = gamma ? (float)nc_get(gamma, c) : 1;
            scale /= sqrtf(m.m2 / m.count + (float)nc_float(call, "epsilon"));
            float shift = (beta ? (float)nc_get(beta, c) : 0) - m.mean * scale;
            for (size_t i = 0; i < x->d * x->h * x->w; i++)
                nc_set(y, at(y, n, c, i), (float)nc_get(x, at(x, n, c, i)) * scale + shift);
        }
        /* Padding lanes are zero. */
        if (y->block && !strstr(y->layout, "compact"))
            for (size_t c = y->c; c % y->block; c++)
                for (size_t i = 0; i < y->d * y->h * y->w; i++) nc_set(y, at(y, n, c, i), 0);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
