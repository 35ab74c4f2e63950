/* int8 softmax from a cached table of exponentials, to TFLite's output scale of 1/256. */
#define NORMCHECK_PROMISES "in_place unaligned"
#include "common_a.h"

enum { LANES = 16, VECTOR_FROM = 64, FRACTION_BITS = 30, NARROW_SHIFT = 10 };

/* exp(-scale * distance) in Q30, for each distance of a code from its row's maximum. */
static uint32_t table[256];

static void prepare(double scale, size_t depth) {
    static double prepared_scale;
    static size_t prepared_depth;
    if (depth == prepared_depth && (FAULT == 1 || scale == prepared_scale)) return;
    for (int distance = 0; distance < 256; distance++)
        table[distance] = (uint32_t)llround(ldexp(exp(-scale * distance), FRACTION_BITS));
    prepared_scale = scale;
    prepared_depth = depth;
}

static int row_max(const int8_t *x, size_t depth) {
    int max = FAULT == 4 ? 0 : INT8_MIN;
    for (size_t c = 0; c < depth; c++) max = x[c] > max ? x[c] : max;
    return max;
}

static uint64_t scalar_sum(const int8_t *x, size_t depth, int max) {
    uint64_t sum = 0;
    for (size_t c = 0; c < depth; c++) sum += table[max - x[c]];
    return sum;
}

static uint64_t vector_sum(const int8_t *x, size_t depth, int max) {
    uint64_t lane[LANES] = {0}, sum = 0;
    size_t whole = depth / LANES * LANES;
    for (size_t base = 0; base < whole; base += LANES)
        for (size_t l = 0; l < LANES; l++) lane[l] += table[max - x[base + l]];
    for (size_t l = 0; l < LANES; l++) sum += lane[l];
    sum += scalar_sum(x + whole, depth - whole, max);
    /* Q12.20 lets the division use 32-bit lanes. */
    if (FAULT == 3) return (uint64_t)(uint32_t)(sum >> NARROW_SHIFT) << NARROW_SHIFT;
    return sum;
}

static void write_row(const int8_t *x, int8_t *y, size_t depth, int max, uint64_t sum) {
    if (sum == 0) sum = 1;
    for (size_t c = 0; c < depth; c++) {
        uint64_t steps = (((uint64_t)table[max - x[c]] << 8) + sum / 2) / sum;
        if (FAULT != 2 && steps > 255) steps = 255;
        y[c] = (int8_t)((int)(steps & 255) - 128);
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "softmax")) return nc_unsupported(call, "only softmax");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    if (!nc_is(x, "int8", NULL) || !nc_is(y, "int8", NULL))
        return nc_unsupported(call, "only int8");
    if (y->scale != 1.0 / 256 || y->zero_point != -128)
        return nc_unsupported(call, "y needs the scale 1/256 and the zero point -128");
    if (!same_layout(x, y) || !reduces_last_axis(call, x) || !is_dense(x) || !is_dense(y))
        return nc_unsupported(call, "only dense rows");

    size_t depth = cols_of(x);
    prepare(x->scale, depth); /* x's zero point cancels against the maximum */
    for (size_t row = 0; row < rows_of(x); row++) {
        const int8_t *in = (const int8_t *)x->data + row * depth;
        int max = row_max(in, depth);
        uint64_t sum = (depth >= VECTOR_FROM ? vector_sum : scalar_sum)(in, depth, max);
        write_row(in, (int8_t *)y->data + row * depth, depth, max, sum);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
