/* int8 layer norm for a mobile runtime: exact integer sums, 16 lanes at a time, then a tail. */
#include "common.h"

enum { LANES = 16, FLUSH = 128, MAX_WIDTH = 65536 };

static int64_t vector_sum(const int8_t *x, size_t vectors) {
    int64_t sum = 0;
    size_t run = FAULT == 1 ? vectors : FLUSH;
    for (size_t first = 0; first < vectors; first += run) {
        int16_t lanes[LANES] = {0};
        for (size_t v = first; v < min_size(first + run, vectors); v++)
            for (size_t l = 0; l < LANES; l++) lanes[l] = (int16_t)(lanes[l] + x[v * LANES + l]);
        for (size_t l = 0; l < LANES; l++) sum += lanes[l];
    }
    return sum;
}

static float real_value(tensor t, size_t i, float absent) {
    return t ? (float)t->scale * (load(t, i) - t->zero_point) : absent;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "layer_norm")) return nc_unsupported(call, "only layer_norm");
    tensor x = nc_input(call, "x"), y = nc_output(call, "y");
    tensor gamma = nc_input(call, "gamma"), beta = nc_input(call, "beta");
    if (!is_dtype(x, "int8") || !is_like(y, x)) return nc_unsupported(call, "only int8");
    size_t width = row_width(call, x), body = width - width % LANES;
    if (!width || width > MAX_WIDTH) return nc_unsupported(call, "only rows of up to 65536");
    float epsilon = nc_float(call, "epsilon"), step = x->scale, inverse_step = 1 / y->scale;

    for (size_t base = 0; base < x->count; base += width) {
        const int8_t *in = (const int8_t *)x->data + base;
        int8_t *out = (int8_t *)y->data + base;
        int64_t n = width, sum = vector_sum(in, body / LANES), squares = 0;
        for (size_t i = body; i < width; i++) sum += in[i];
        for (size_t i = 0; i < width; i++) squares += in[i] * in[i];
        float variance = (float)(n * squares - sum * sum) / (float)(n * n);
        float factor = FAULT == 3 ? inv_sqrt(variance + epsilon)
                                  : step * inv_sqrt(variance * square(step) + epsilon);
        for (size_t i = 0; i < width; i++) {
            float centred = FAULT == 4 ? in[i] - sum / n : (float)(in[i] * n - sum) / n;
            float v = centred * factor * real_value(gamma, i, 1) + real_value(beta, i, 0);
            long code = lrintf(clamp(v * inverse_step, -32768, 32767)) + y->zero_point;
            if (i < body) out[i] = (int8_t)clamp(code, -128, 127);
            else out[i] = FAULT == 2 ? (int8_t)code : code < -128 ? -128 : code > 127 ? 127 : code;
        }
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
