/* A fused add and RMS norm, in place and with rstd saved. --impl-option fault=NAME changes it. */
#include <math.h>
#include "normcheck.h"

static int has(nc_call *call, const char *fault) {
    const char *chosen = nc_option(call, "fault");
    return chosen && !strcmp(chosen, fault);
}

static int kernel(nc_call *call) {
    const nc_tensor *x = nc_input(call, "x"), *residual = nc_input(call, "residual");
    const nc_tensor *gamma = nc_input(call, "gamma"), *y, *sum, *rstd;
    const double epsilon = nc_float(call, "epsilon");
    size_t n, c;
    if (has(call, "typo")) nc_gives(call, "y residual_out rsdt");
    else if (has(call, "y_alone")) nc_gives(call, "y");
    else if (!has(call, "no_gives")) nc_gives(call, "y residual_out rstd");
    if (!nc_in_place(call, "y", "x")) return NC_UNSUPPORTED;
    if (!has(call, "undeclared") && !has(call, "y_alone"))
        if (!nc_in_place(call, "residual_out", "residual")) return NC_UNSUPPORTED;
    y = nc_output(call, "y"), sum = nc_output(call, "residual_out"), rstd = nc_output(call, "rstd");

    for (n = 0; n < x->n; n++) {
        double square = 0, factor;
        for (c = 0; c < x->c; c++) {
            const size_t at = nc_offset(x, n, c, 0, 0, 0);
            square += pow(nc_get(x, at) + nc_get(residual, at), 2) / (double)x->c;
        }
        factor = 1 / sqrt(square + epsilon);
        if (rstd && !has(call, "no_rstd")) nc_set(rstd, n, has(call, "rms") ? 1 / factor : factor);
        for (c = 0; c < x->c; c++) {
            const size_t at = nc_offset(x, n, c, 0, 0, 0);
            const double value = nc_get(x, at) + nc_get(residual, at);
            nc_set(y, at, value * factor * nc_get(gamma, c));
            if (sum && !(has(call, "last_row") && n + 1 == x->n)) nc_set(sum, at, value);
            if (has(call, "undeclared")) nc_set(residual, at, value);
        }
    }
    if (has(call, "overrun")) nc_set(sum, x->n * nc_row_stride(x), 0);
    if (has(call, "gap")) nc_set(sum, x->c, 0);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
