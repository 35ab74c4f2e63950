/* Softmax in three forms: in a warp's registers, online in a block, or split across blocks. */
#define NORMCHECK_PROMISES "in_place unaligned"
#include "common_a.h"

enum { WARP = 32, WARP_LIMIT = 1024, THREADS = 64, PACK = 4, BLOCK_LIMIT = 16384, SPLIT = 4096 };

/* A part of a row: its maximum, and its sum of exp(x - max). */
typedef struct {
    float max, sum;
} partial;

static float exponential(float v) { return expf(FAULT == 3 && v < -17.0f ? -17.0f : v); }

/* What to subtract. While all is masked that is 0, since -inf minus -inf is NaN. */
static float shift_of(float max) { return max == -INFINITY ? 0 : max; }

static partial merge(partial a, partial b) {
    float max = fmaxf(a.max, b.max), shift = shift_of(max);
    partial both = {max, a.sum * expf(a.max - shift) + b.sum * expf(b.max - shift)};
    return both;
}

static void write_row(span x, span y, size_t cols, partial row) {
    for (size_t c = 0; c < cols; c++) store(y, c, exponential(load(x, c) - row.max) / row.sum);
}

static void warp_row(span x, span y, size_t cols) {
    float held[WARP_LIMIT], lane[WARP] = {0}, max = -INFINITY;
    size_t padded = WARP;
    while (padded < cols) padded *= 2;
    for (size_t c = 0; c < padded; c++) {
        held[c] = c < cols ? load(x, c) : FAULT == 2 ? -10000.0f : -INFINITY;
        max = fmaxf(max, held[c]);
    }
    for (size_t c = 0; c < padded; c++) lane[c % WARP] += held[c] = exponential(held[c] - max);
    float sum = tree_sum(lane, WARP);
    for (size_t c = 0; c < cols; c++) store(y, c, held[c] / sum);
}

static void online_row(span x, span y, size_t cols) {
    partial lane[THREADS];
    for (size_t t = 0; t < THREADS; t++) lane[t] = (partial){-INFINITY, 0};
    size_t packs = cols / PACK;
    for (size_t i = 0; i < packs; i++) {
        partial *own = &lane[i % THREADS];
        float v[PACK], max = own->max;
        for (size_t k = 0; k < PACK; k++) max = fmaxf(max, v[k] = load(x, i * PACK + k));
        own->sum *= expf(own->max - shift_of(max));
        for (size_t k = 0; k < PACK; k++) own->sum += exponential(v[k] - shift_of(max));
        own->max = max;
    }
    for (size_t c = packs * PACK; c < cols; c++) {
        partial *own = &lane[c % PACK];
        float v = load(x, c), max = fmaxf(own->max, v);
        if (FAULT != 4) own->sum *= expf(own->max - shift_of(max));
        own->sum += exponential(v - shift_of(max));
        own->max = max;
    }
    for (size_t step = THREADS / 2; step; step /= 2)
        for (size_t t = 0; t < step; t++) lane[t] = merge(lane[t], lane[t + step]);
    write_row(x, y, cols, lane[0]);
}

static void split_row(span x, span y, size_t cols) {
    partial row = {-INFINITY, 0};
    for (size_t base = 0; base < cols; base += SPLIT) {
        size_t end = min_size(base + SPLIT, cols);
        float lane[THREADS] = {0}, max = -INFINITY;
        for (size_t c = base; c < end; c++) max = fmaxf(max, load(x, c));
        float shift = FAULT == 1 ? max : shift_of(max);
        for (size_t c = base; c < end; c++) lane[c % THREADS] += exponential(load(x, c) - shift);
        row = merge(row, (partial){max, tree_sum(lane, THREADS)});
    }
    write_row(x, y, cols, row);
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "softmax")) return nc_unsupported(call, "only softmax");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    if (type_of(x) == OTHER || (type_of(y) != type_of(x) && type_of(y) != F32))
        return nc_unsupported(call, "only floats, to the same type or to float32");
    if (!same_layout(x, y) || !reduces_last_axis(call, x) || !has_dense_rows(x) ||
        !has_dense_rows(y))
        return nc_unsupported(call, "only contiguous rows");

    span xs = span_of(x), ys = span_of(y);
    size_t cols = cols_of(x);
    for (size_t row = 0; row < rows_of(x); row++) {
        span in = advance(xs, row_start(x, row)), out = advance(ys, row_start(y, row));
        if (cols <= WARP_LIMIT) warp_row(in, out, cols);
        else if (cols <= BLOCK_LIMIT) online_row(in, out, cols);
        else split_row(in, out, cols);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
