/* Copies x to y through nc_get and nc_set, to show the header's rounding. */
#include "normcheck.h"

static int kernel(nc_call *call) {
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    for (size_t i = 0; i < x->count; i++) {
        const double value = nc_get(x, i);
        nc_set(y, i, value);
        if (value != value) continue;
        if (nc_is(y, "float16", NULL) && nc_from_float16(nc_to_float16(value)) != nc_get(y, i))
            return nc_error(call, "float16 helpers");
        if (nc_is(y, "bfloat16", NULL) && nc_from_bfloat16(nc_to_bfloat16(value)) != nc_get(y, i))
            return nc_error(call, "bfloat16 helpers");
    }
    nc_input(call, "gamma");
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
