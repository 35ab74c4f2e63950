/* A kernel under test: `normcheck verify --impl kernel.c` compiles this file and runs it. */
#include <math.h>

#include "normcheck.h"

/* Put your own kernel here, or call it from `kernel` below. */
static void layer_norm(const float *x, const float *gamma, const float *beta, float *y,
                       size_t rows, size_t width, float epsilon) {
    for (size_t row = 0; row < rows; row++, x += width, y += width) {
        double mean = 0, variance = 0;
        for (size_t i = 0; i < width; i++) mean += x[i];
        mean /= (double)width;
        for (size_t i = 0; i < width; i++) variance += (x[i] - mean) * (x[i] - mean);
        const double rstd = 1 / sqrt(variance / (double)width + epsilon);
        for (size_t i = 0; i < width; i++)
            y[i] = (float)((x[i] - mean) * rstd * (gamma ? gamma[i] : 1) + (beta ? beta[i] : 0));
    }
}

static const float *floats(const nc_tensor *tensor) {
    return tensor ? (const float *)tensor->data : NULL;
}

/* Called once for each case: say what you do not support, and hand the rest to the kernel. */
static int kernel(nc_call *call) {
    if (!nc_is_op(call, "layer_norm")) return nc_unsupported(call, "only layer_norm");

    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const nc_tensor *gamma = nc_input(call, "gamma"), *beta = nc_input(call, "beta"); /* or NULL */
    if (!nc_is(x, "float32", NULL) || !nc_is(y, "float32", NULL) ||
        !nc_is(gamma, "float32", NULL) || !nc_is(beta, "float32", NULL))
        return nc_unsupported(call, "only float32");
    if (!nc_is(y, NULL, x->layout)) return nc_unsupported(call, "y must have x's layout");

    long axis; /* a blocked layout has none */
    if (nc_ints(call, "axes", &axis, 1) != 1 || axis != x->rank - 1)
        return nc_unsupported(call, "only over the array's last axis");

    const size_t width = x->shape[axis];
    layer_norm(floats(x), floats(gamma), floats(beta), (float *)y->data, x->count / width, width,
               (float)nc_float(call, "epsilon"));
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
