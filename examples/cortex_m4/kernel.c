/* Layer norm of int8 rows for a microcontroller: integer sums, then single precision. */
#include <math.h>

#include "normcheck.h"

typedef struct {
    float scale;
    int zero_point;
} quantization;

static void layer_norm_s8(const int8_t *x, quantization in, const float *gamma, const float *beta,
                          int8_t *y, quantization out, int width, float epsilon) {
    int64_t sum = 0, squares = 0;
    for (int i = 0; i < width; i++) sum += x[i], squares += x[i] * x[i];
    const float mean = (float)sum / (float)width;
    const float spread = (float)(squares * width - sum * sum) / ((float)width * (float)width);
    const float gain = in.scale / sqrtf(spread * in.scale * in.scale + epsilon);
    for (int i = 0; i < width; i++) {
        const float normalized = ((float)x[i] - mean) * gain;
        const float real = normalized * (gamma ? gamma[i] : 1) + (beta ? beta[i] : 0);
        const float code = rintf(real / out.scale) + (float)out.zero_point;
        y[i] = (int8_t)(code < -128 ? -128 : code > 127 ? 127 : code);
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "layer_norm")) return nc_unsupported(call, "only layer_norm");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const nc_tensor *gamma = nc_input(call, "gamma"), *beta = nc_input(call, "beta");
    if (!nc_is(x, "int8", "NC") || !nc_is(y, "int8", "NC") || !nc_is(gamma, "float32", NULL) ||
        !nc_is(beta, "float32", NULL))
        return nc_unsupported(call, "only int8 rows with float32 parameters");

    const quantization in = {(float)x->scale, x->zero_point};
    const quantization out = {(float)y->scale, y->zero_point};
    for (size_t at = 0; at < x->count; at += x->c)
        layer_norm_s8((const int8_t *)x->data + at, in, gamma ? (const float *)gamma->data : NULL,
                      beta ? (const float *)beta->data : NULL, (int8_t *)y->data + at, out,
                      (int)x->c, (float)nc_float(call, "epsilon"));
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
