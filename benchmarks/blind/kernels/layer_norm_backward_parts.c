/* Layer norm backward from saved statistics; many rows reduce dgamma and dbeta in two stages. */
#include "common_a.h"

enum { WARP = 32, THREADS = 256, WARP_LIMIT = 1024, PARTS = 16, DIRECT_ROWS = 32 };

typedef struct {
    span x, dy, gamma, dx, dgamma, dbeta;
    const float *mean, *rstd;
    size_t rows, cols;
    float offset;
} params;

static float xhat_at(const params *p, size_t row, size_t c) {
    return (load(p->x, row * p->cols + c) - p->mean[row]) * p->rstd[row];
}

static float weighted_dy(const params *p, size_t row, size_t c, float offset) {
    return load(p->dy, row * p->cols + c) * (offset + load(p->gamma, c));
}

static void input_gradient(const params *p, size_t row, size_t lanes, size_t count) {
    float plain[THREADS] = {0}, along[THREADS] = {0};
    for (size_t c = 0; c < p->cols; c++) {
        float g = weighted_dy(p, row, c, FAULT == 4 ? 0 : p->offset);
        plain[c % lanes] += g;
        along[c % lanes] += g * xhat_at(p, row, c);
    }
    float mean_g = tree_sum(plain, lanes) / (float)count;
    float mean_along = tree_sum(along, lanes) / (float)count;
    for (size_t c = 0; c < p->cols; c++) {
        float g = weighted_dy(p, row, c, p->offset);
        float centred = g - mean_g - xhat_at(p, row, c) * mean_along;
        store(p->dx, row * p->cols + c, centred * p->rstd[row]);
    }
}

static void warp_row(const params *p, size_t row) { input_gradient(p, row, WARP, p->cols); }

static void block_row(const params *p, size_t row) {
    size_t padded = ceil_div(p->cols, THREADS) * THREADS;
    input_gradient(p, row, THREADS, FAULT == 2 ? padded : p->cols);
}

/* Sums one column over some rows: dgamma's share into sums[0], and dbeta's into sums[1]. */
static void column_sums(const params *p, size_t from, size_t to, size_t c, float *sums) {
    elem_type accumulator = FAULT == 3 ? p->dgamma.type : F32;
    sums[0] = sums[1] = 0;
    for (size_t row = from; row < to; row++) {
        float dy = load(p->dy, row * p->cols + c);
        sums[0] = narrow(accumulator, sums[0] + dy * xhat_at(p, row, c));
        sums[1] = narrow(accumulator, sums[1] + dy);
    }
}

static int direct_parameters(const params *p) {
    for (size_t c = 0; c < p->cols; c++) {
        float sums[2];
        column_sums(p, 0, p->rows, c, sums);
        store(p->dgamma, c, sums[0]);
        store(p->dbeta, c, sums[1]);
    }
    return 1;
}

static int two_stage_parameters(const params *p) {
    static float *workspace; /* [PARTS][cols][2], kept from call to call */
    static size_t capacity;
    if (capacity < p->cols) {
        free(workspace);
        workspace = (float *)calloc(PARTS * p->cols * 2, sizeof(float));
        capacity = workspace ? p->cols : 0;
        if (!workspace) return 0;
    }
    size_t share = ceil_div(p->rows, PARTS);
    for (size_t part = 0; part < PARTS; part++) {
        size_t from = part * share, to = min_size(from + share, p->rows);
        if (FAULT == 1 && from >= p->rows) continue;
        for (size_t c = 0; c < p->cols; c++)
            column_sums(p, from, to, c, workspace + (part * p->cols + c) * 2);
    }
    for (size_t c = 0; c < p->cols; c++) {
        float dgamma = 0, dbeta = 0;
        for (size_t part = 0; part < PARTS; part++) {
            dgamma += workspace[(part * p->cols + c) * 2];
            dbeta += workspace[(part * p->cols + c) * 2 + 1];
        }
        store(p->dgamma, c, dgamma);
        store(p->dbeta, c, dbeta);
    }
    return 1;
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "layer_norm_backward"))
        return nc_unsupported(call, "only layer_norm_backward");
    const nc_tensor *x = nc_input(call, "x"), *dy = nc_input(call, "dy");
    const nc_tensor *gamma = nc_input(call, "gamma"), *dx = nc_output(call, "dx");
    if (type_of(x) == OTHER || !alike(x, dy) || !alike(x, dx))
        return nc_unsupported(call, "one float type and one layout");
    int first, last;
    if (!reduced_run(call, x, &first, &last) || last != (int)x->rank - 1 || !is_dense(x) ||
        !is_dense(dy) || !is_dense(dx))
        return nc_unsupported(call, "only the trailing axes of dense tensors");
    size_t rows = extent(x, 0, first), cols = extent(x, first, last + 1);
    if (!is_vector(gamma, cols)) return nc_unsupported(call, "needs a gamma");
    const nc_tensor *dgamma = nc_output(call, "dgamma"), *dbeta = nc_output(call, "dbeta");
    const nc_tensor *mean = nc_input(call, "mean"), *rstd = nc_input(call, "rstd");
    if (!is_vector(dgamma, cols) || !is_vector(dbeta, cols) || !is_vector(mean, rows) ||
        !is_vector(rstd, rows) || type_of(mean) != F32 || type_of(rstd) != F32)
        return nc_unsupported(call, "only dense gradients and float32 statistics");
    params p = {span_of(x), span_of(dy), span_of(gamma), span_of(dx), span_of(dgamma),
                span_of(dbeta), (const float *)mean->data, (const float *)rstd->data, rows, cols,
                attribute_or(call, "gamma_offset", 0)};

    if (!(rows <= DIRECT_ROWS ? direct_parameters : two_stage_parameters)(&p))
        return nc_error(call, "no memory for the workspace");
    for (size_t row = 0; row < rows; row++) (cols <= WARP_LIMIT ? warp_row : block_row)(&p, row);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
