/* Log-softmax of rows: short ones in a warp's registers, long ones online in blocks of 512. */
#define NORMCHECK_PROMISES "in_place unaligned"
#include "common_b.h"

enum { WARP = 32, WARP_LIMIT = 1024, BLOCK = 512 };
#define LOWEST (FAULT == 3 ? FLT_MIN : -INFINITY)

typedef struct {
    float max, sum;
} row_stats;

/* The row is padded to whole warps with values that add nothing. */
static row_stats reduce_warp(const nc_tensor *x, size_t base, size_t length) {
    const float filler = FAULT == 2 ? -10000.0f : -INFINITY;
    const size_t padded = ceil_div(length, WARP) * WARP;
    float values[WARP_LIMIT], lanes[WARP] = {0}, max = LOWEST;
    for (size_t i = 0; i < padded; i++) {
        values[i] = i < length ? load(x, base + i) : filler;
        max = fmaxf(max, values[i]);
    }
    for (size_t i = 0; i < padded; i++) lanes[i % WARP] += expf(values[i] - max);
    for (int half = WARP / 2; half; half /= 2)
        for (int k = 0; k < half; k++) lanes[k] += lanes[k + half];
    return (row_stats){max, lanes[0]};
}

static row_stats reduce_online(const nc_tensor *x, size_t base, size_t length) {
    row_stats s = {LOWEST, 0};
    for (size_t start = 0; start < length; start += BLOCK) {
        const size_t end = min_size(start + BLOCK, length);
        float max = s.max, sum = 0;
        for (size_t i = start; i < end; i++) max = fmaxf(max, load(x, base + i));
        const float shift = FAULT != 1 && max == -INFINITY ? 0 : max;
        for (size_t i = start; i < end; i++) sum += expf(load(x, base + i) - shift);
        s = (row_stats){max, s.sum * expf(s.max - shift) + sum};
    }
    return s;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "log_softmax")) return nc_unsupported(call, "only log_softmax");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    if (!is_float(x) || !is_float(y) || !nc_is(y, NULL, x->layout) ||
        !(same_format(x, y) || nc_is(y, "float32", NULL)))
        return nc_unsupported(call, "only floats, with y like x or in float32");
    reduction r;
    if (!split_axes(call, x, &r) || r.inner != 1)
        return nc_unsupported(call, "only the innermost axes");
    for (size_t base = 0; base < x->count; base += r.length) {
        const row_stats s = r.length <= WARP_LIMIT ? reduce_warp(x, base, r.length)
                                                   : reduce_online(x, base, r.length);
        const float log_sum = logf(s.sum);
        for (size_t i = base; i < base + r.length; i++) {
            float shifted = load(x, i) - s.max;
            if (FAULT == 4 && shifted < -87.3f) shifted = -87.3f; /* the range of a vector exp */
            store(y, i, shifted - log_sum);
        }
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
