/* Modulated layer norm with Welford lanes: tiles of tokens that share a modulation, or any row. */
#define NORMCHECK_PROMISES "in_place"
#include "common_a.h"

enum { WARP = 32, TILE = 4 };

typedef struct {
    float count, mean, squares;
} moments;

typedef struct {
    const nc_tensor *scale, *shift;
    span x, y;
    size_t rows, cols, sharing; /* how many consecutive rows have one scale and shift */
    float epsilon;
} params;

static moments merge(moments a, moments b, int equal_counts) {
    if (b.count == 0) return a;
    float count = a.count + b.count, delta = b.mean - a.mean;
    float share = equal_counts ? 0.5f : b.count / count;
    moments both = {count, a.mean + delta * share,
                    a.squares + b.squares + delta * share * a.count * delta};
    return both;
}

static moments row_moments(span x, size_t cols, int equal_counts) {
    moments lane[WARP] = {{0, 0, 0}};
    for (size_t c = 0; c < cols; c++) {
        moments *own = &lane[c % WARP];
        float v = load(x, c), delta = v - own->mean;
        own->count = FAULT == 4 ? narrow(x.type, own->count + 1) : own->count + 1;
        own->mean += delta / own->count;
        own->squares += delta * (v - own->mean);
    }
    for (size_t step = WARP / 2; step; step /= 2)
        for (size_t l = 0; l < step; l++) lane[l] = merge(lane[l], lane[l + step], equal_counts);
    return lane[0];
}

/* Scale and shift are often slices of one projection, so their rows lie apart. */
static span modulation_row(const nc_tensor *t, size_t index) {
    return advance(span_of(t), FAULT == 3 ? index * cols_of(t) : row_start(t, index));
}

static void modulate(const params *p, size_t row, size_t index, int equal_counts) {
    span x = advance(p->x, row * p->cols), y = advance(p->y, row * p->cols);
    span scale = modulation_row(p->scale, index), shift = modulation_row(p->shift, index);
    moments m = row_moments(x, p->cols, equal_counts);
    float rstd = 1.0f / sqrtf(m.squares / m.count + p->epsilon);
    for (size_t c = 0; c < p->cols; c++)
        store(y, c, (load(x, c) - m.mean) * rstd * (1 + load(scale, c)) + load(shift, c));
}

static void tiled(const params *p) {
    for (size_t base = 0; base < p->rows; base += TILE)
        for (size_t row = base; row < min_size(base + TILE, p->rows); row++)
            modulate(p, row, (FAULT == 1 ? base : row) / p->sharing, 1);
}

static void general(const params *p) {
    for (size_t row = 0; row < p->rows; row++) modulate(p, row, row / p->sharing, FAULT == 2);
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "modulated_layer_norm"))
        return nc_unsupported(call, "only modulated_layer_norm");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const nc_tensor *scale = nc_input(call, "scale"), *shift = nc_input(call, "shift");
    if (type_of(x) == OTHER || !alike(x, y) || type_of(scale) == OTHER || type_of(shift) == OTHER)
        return nc_unsupported(call, "only floats, with y like x");
    if (x->rank < 2 || x->layout[0] != 'N' || !reduces_last_axis(call, x) || !is_dense(x) ||
        !is_dense(y) || !has_dense_rows(scale) || !has_dense_rows(shift))
        return nc_unsupported(call, "only dense rows, with the batch outermost");
    size_t rows = rows_of(x), sharing = text_is(call, "modulation", "token") ? 1 : rows / x->n;
    params p = {scale, shift, span_of(x), span_of(y), rows, cols_of(x), sharing,
                (float)nc_float(call, "epsilon")};

    if (sharing >= TILE && p.cols % WARP == 0) tiled(&p);
    else general(&p);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
