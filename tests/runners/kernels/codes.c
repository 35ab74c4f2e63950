/* rms_norm of integer rows. -DFAULT chooses how it treats the scales. */
#include <math.h>

#include "normcheck.h"

enum { SOUND, NEVER_READS, FORGETS_OUTPUT_SCALE, KEEPS_FIRST_SCALE, TAKES_FIRST_CHANNEL,
       SKIPS_THEM_ON_ONE_PATH };

static int kernel(nc_call *call) {
    static double kept;
    if (!nc_is_op(call, "rms_norm")) return nc_unsupported(call, "only rms_norm");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const double epsilon = nc_float(call, "epsilon");
    double in = x->scale, out = y->scale;
    if (FAULT == NEVER_READS) in = out = 1;
    if (FAULT == SKIPS_THEM_ON_ONE_PATH && x->c % 8) in = out = 1;
    if (FAULT == FORGETS_OUTPUT_SCALE) out = 1;
    if (FAULT == KEEPS_FIRST_SCALE) out = kept > 0 ? kept : (kept = out);
    if (FAULT == TAKES_FIRST_CHANNEL) out = nc_scale(y, 0);
    for (size_t row = 0; row < x->count; row += x->c) {
        double sum = 0;
        for (size_t c = 0; c < x->c; c++) sum += pow(in * nc_get(x, row + c), 2);
        for (size_t c = 0; c < x->c; c++)
            nc_set(y, row + c, in * nc_get(x, row + c) / sqrt(sum / (double)x->c + epsilon) / out);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
