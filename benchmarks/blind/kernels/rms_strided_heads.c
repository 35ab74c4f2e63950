/* RMS norm over strided rows: a warp for each attention head, 16-byte loads for wider rows. */
#define NORMCHECK_PROMISES "in_place unaligned"
#include "common_a.h"

enum { WARP = 32, THREADS = 256, HEAD_LIMIT = 256, VECTOR_BYTES = 16, MAX_GRID = 65535 };

typedef struct {
    span gamma;
    size_t cols;
    float epsilon, offset;
} params;

static float normalized(const params *p, float x, float rstd, size_t channel) {
    return x * rstd * (p->offset + load(p->gamma, channel));
}

static void head_row(const params *p, span x, span y) {
    float lane[WARP] = {0}, held[HEAD_LIMIT];
    for (size_t c = 0; c < p->cols; c++) {
        held[c] = load(x, c);
        float square = held[c] * held[c];
        lane[c % WARP] += FAULT == 3 ? narrow(x.type, square) : square;
    }
    float rstd = inverse_rms(tree_sum(lane, WARP), p->cols, p->epsilon);
    for (size_t c = 0; c < p->cols; c++) store(y, c, normalized(p, held[c], rstd, c));
}

/* Scalars up to the first aligned address, then whole vectors, then scalars again. */
static void wide_row(const params *p, span x, span y) {
    size_t width = VECTOR_BYTES / elem_bytes(x.type);
    size_t prefix = (size_t)(-(uintptr_t)x.data % VECTOR_BYTES) / elem_bytes(x.type);
    size_t body = (p->cols - prefix) / width * width;
    float lane[THREADS] = {0};
    for (size_t c = 0; c < p->cols; c++) lane[c / width % THREADS] += load(x, c) * load(x, c);
    float rstd = inverse_rms(tree_sum(lane, THREADS), p->cols, p->epsilon);

    for (size_t c = 0; c < prefix; c++) store(y, c, normalized(p, load(x, c), rstd, c));
    for (size_t i = 0; i < body; i++) {
        size_t c = prefix + i;
        store(y, c, normalized(p, load(x, c), rstd, FAULT == 1 ? i : c));
    }
    for (size_t c = prefix + body; c < p->cols; c++)
        store(y, c, normalized(p, load(x, c), rstd, c));
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "rms_norm")) return nc_unsupported(call, "only rms_norm");
    const nc_tensor *x = nc_input(call, "x"), *gamma = nc_input(call, "gamma");
    const nc_tensor *y = nc_output(call, "y");
    if (type_of(x) == OTHER || !alike(x, y)) return nc_unsupported(call, "one float type");
    if (x->rank < 2 || !reduces_last_axis(call, x) || !has_dense_rows(x) || !has_dense_rows(y))
        return nc_unsupported(call, "only contiguous rows");
    if (!is_vector(gamma, cols_of(x))) return nc_unsupported(call, "needs a gamma");
    params p = {span_of(gamma), cols_of(x), (float)nc_float(call, "epsilon"),
                attribute_or(call, "gamma_offset", 0)};

    span xs = span_of(x), ys = span_of(y);
    size_t rows = rows_of(x), grid = min_size(rows, MAX_GRID);
    for (size_t block = 0; block < grid; block++)
        for (size_t row = block; row < rows; row += grid) {
            size_t from = FAULT == 2 ? row * nc_row_stride(x) : row_start(x, row);
            span in = advance(xs, from), out = advance(ys, row_start(y, row));
            if (p.cols <= HEAD_LIMIT) head_row(&p, in, out);
            else wide_row(&p, in, out);
            if (FAULT == 4) break;
        }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
