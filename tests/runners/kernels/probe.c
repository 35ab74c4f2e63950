/* rms_norm for every dtype and layout, written with the header's helpers, and a copy for
 * batch_to_space_nd with blocks of 1. A case's name chooses the fault. Valid as C and as C++. */
#include <math.h>
#include <signal.h>

#define NORMCHECK_LIBRARY "probe=1.2"
#include "normcheck.h"

static int named(nc_call *call, const char *word) { return strstr(nc_case_id(call), word) != NULL; }

static size_t at(const nc_tensor *t, size_t position, size_t c) {
    const size_t plane = t->d * t->h * t->w, within = position % plane;
    return nc_offset(t, position / plane, c, within / (t->h * t->w), within / t->w % t->h,
                     within % t->w);
}

/* Scales for each channel are read by a function, and others as fields. */
static double scale(const nc_tensor *t, size_t c) {
    return nc_scale_axis(t) ? nc_scale(t, c) : t->scale;
}

static double real(const nc_tensor *t, size_t offset, size_t c) {
    return scale(t, c) * (nc_get(t, offset) - nc_zero_point(t, c));
}

static void rms_norm(const nc_tensor *x, const nc_tensor *gamma, const nc_tensor *y,
                     double epsilon, size_t read, size_t written) {
    for (size_t position = 0; position < x->n * x->d * x->h * x->w; position++) {
        double sum = 0;
        for (size_t c = 0; c < read; c++) sum += pow(real(x, at(x, position, c), c), 2);
        for (size_t c = 0; c < written; c++) {
            double value = real(x, at(x, position, c), c) / sqrt(sum / (double)x->c + epsilon);
            if (gamma) value *= real(gamma, nc_offset(gamma, position, c, 0, 0, 0), c);
            nc_set(y, at(y, position, c), value / scale(y, c) + nc_zero_point(y, c));
        }
    }
}

static int misbehave(nc_call *call, const nc_tensor *x, const nc_tensor *y) {
    static int calls;
    float *in = (float *)x->data, *out = (float *)y->data;
    if (named(call, "loud")) printf("\nnormcheck-wire 1 answer\nread %d\n", getchar());
    if (named(call, "dies")) printf("last words");
    if (named(call, "segfault")) raise(SIGSEGV);
    if (named(call, "abort")) abort();
    if (named(call, "exit")) exit(0);
    if (named(call, "hang")) pause();
    if (named(call, "after")) out[y->count] = in[x->count];
    if (named(call, "before")) out[-1] = 0;
    if (named(call, "between")) out[y->c] = 0;
    if (named(call, "modified")) in[1] = -in[1], in[3] = -in[3];
    if (named(call, "flaky")) out[0] = nextafterf(out[0], (float)(calls++ % 2 ? 99 : -99));
    if (named(call, "refuses")) return nc_error(call, "no %s\\\nleft", nc_option(call, "what"));
    if (named(call, "eps")) nc_float(call, "eps");
    if (named(call, "fp32")) nc_is(x, "fp32", NULL);
    if (named(call, "rmsnorm")) nc_is_op(call, "rmsnorm");
    return named(call, "seven") ? 7 : NC_OK;
}

static int copy(nc_call *call) {
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    long block[1], crops[4];
    if (nc_ints(call, "block_shape", block, 1) != 1 || nc_ints(call, "crops", crops, 4) != 2)
        return nc_error(call, "wrong lists");
    memcpy(y->data, x->data, x->count * x->itemsize);
    return NC_OK;
}

static int kernel(nc_call *call) {
    if (nc_is_op(call, "batch_to_space_nd")) return copy(call);
    if (!nc_is_op(call, "rms_norm")) return nc_unsupported(call, "not %s", nc_op(call));
    if (named(call, "idle")) return NC_OK;
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const nc_tensor *gamma = named(call, "no-gamma") ? NULL : nc_input(call, "gamma");
    const char *axes = nc_text(call, "axis_names");
    if (!x || !y || !axes || strcmp(axes, "C")) return nc_unsupported(call, "only over C");
    if ((((uintptr_t)x->data | (uintptr_t)y->data) % 64 != 0) != named(call, "offset"))
        return nc_error(call, "another alignment than the case's");
    if (named(call, "dense")) return NC_OK;
    rms_norm(x, gamma, y, named(call, "fixed") ? 1e-5 : nc_float(call, "epsilon"),
             x->c + (size_t)named(call, "lanes"), x->c - (size_t)named(call, "unwritten"));
    return misbehave(call, x, y);
}

int main(int argc, char **argv) {
    printf("a banner without a line end");
    return nc_main(argc, argv, kernel);
}
