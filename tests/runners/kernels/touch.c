/* Touches every element that the header says a tensor has, so that the sanitizers can object. */
#include "normcheck.h"

static void touch(const nc_tensor *t) {
    for (size_t i = 0; t && i < t->n * t->c * t->d * t->h * t->w; i++) {
        const size_t plane = t->d * t->h * t->w;
        const size_t offset = nc_offset(t, i / plane / t->c, i / plane % t->c,
                                        i / t->w / t->h % t->d, i / t->w % t->h, i % t->w);
        nc_set(t, offset, nc_get(t, offset));
    }
}

static int kernel(nc_call *call) {
    long axes[1];
    touch(nc_input(call, "x"));
    touch(nc_input(call, "gamma"));
    touch(nc_output(call, "y"));
    nc_ints(call, "axes", axes, 1);
    nc_float(call, "epsilon");
    return nc_option(call, "none") ? nc_error(call, "%s", nc_case_id(call)) : NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
