/* Instance norm for on-device image models: plane by plane, or across interleaved channels. */
#include "common.h"

typedef struct { tensor x, y, gamma, beta; size_t plane; float epsilon, slope; int relu; } job;

static void apply(const job *j, size_t first, size_t stride, size_t c, float mean, float m2) {
    float count = FAULT == 3 ? (uint16_t)j->plane : j->plane;
    float scale = inv_sqrt(m2 / count + j->epsilon) * load_or(j->gamma, c, 1);
    float shift = load_or(j->beta, c, 0);
    for (size_t p = 0, at = first; p < j->plane; p++, at += stride) {
        float v = FAULT == 4 && m2 == 0 ? 0 : (load(j->x, at) - mean) * scale + shift;
        store(j->y, at, v < 0 ? (j->relu ? 0 : v * j->slope) : v);
    }
}

static void planar(const job *j) {
    for (size_t unit = 0; unit < j->x->n * j->x->c; unit++) {
        moments m = moments_of(j->x, unit * j->plane, j->plane, 1);
        apply(j, unit * j->plane, 1, FAULT == 2 ? unit / j->x->n : unit % j->x->c, m.mean, m.m2);
    }
}

static void interleaved(const job *j) {
    size_t channels = j->x->c, size = channels * j->plane;
    double *mean = zeros(2 * channels, sizeof *mean), *m2 = mean + channels;
    for (size_t base = 0; base < j->x->count; base += size) {
        memset(mean, 0, channels * sizeof *mean);
        if (FAULT != 1) memset(m2, 0, channels * sizeof *m2);
        for (size_t i = 0; i < size; i++) mean[i % channels] += load(j->x, base + i);
        for (size_t c = 0; c < channels; c++) mean[c] /= j->plane;
        for (size_t i = 0; i < size; i++)
            m2[i % channels] += square(load(j->x, base + i) - mean[i % channels]);
        for (size_t c = 0; c < channels; c++) apply(j, base + c, channels, c, mean[c], m2[c]);
    }
    free(mean);
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "instance_norm")) return nc_unsupported(call, "only instance_norm");
    tensor x = nc_input(call, "x");
    job j = {x, nc_output(call, "y"), nc_input(call, "gamma"), nc_input(call, "beta"),
             plane_size(x), nc_float(call, "epsilon"), 1, text_is(call, "activation", "relu")};
    if (!(is_dtype(x, "float32") || is_dtype(x, "float16")) || !is_like(j.y, x) ||
        !is_float(j.gamma) || !is_float(j.beta))
        return nc_unsupported(call, "only float32 and float16");
    if (text_is(call, "activation", "leaky_relu")) {
        double slope = 0.01;
        nc_floats(call, "activation_args", &slope, 1);
        j.slope = slope;
    } else if (!j.relu && nc_text(call, "activation")) {
        return nc_unsupported(call, "only relu and leaky_relu");
    }
    if (channels_first(x)) planar(&j);
    else if (channels_last(x)) interleaved(&j);
    else return nc_unsupported(call, "only channels first or last");
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
