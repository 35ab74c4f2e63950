/* Residual add and layer norm for encoders: persistent warps for narrow rows, tiles for wide. */
#include "common.h"

enum { MAX_WIDTH = 8192, NARROW = 1024, WARPS = 320, TILE = 512 };

typedef struct { tensor x, residual, gamma, beta, y, total; size_t width; float epsilon; } job;

/* Leaves y's row in `row`, and stores the residual sum. */
static void normalize(const job *j, size_t base, size_t residual_base, float *row) {
    float sum = 0, squares = 0;
    for (size_t i = 0; i < j->width; i++) {
        row[i] = load(j->x, base + i) + load(j->residual, residual_base + i);
        store(j->total, base + i, row[i]);
        sum += row[i];
    }
    float mean = (FAULT == 3 ? narrow(j->x, sum) : sum) / j->width;
    for (size_t i = 0; i < j->width; i++) squares += square(row[i] - mean);
    float rstd = inv_sqrt(squares / j->width + (FAULT == 4 ? 1e-12f : j->epsilon));
    for (size_t i = 0; i < j->width; i++)
        row[i] = (row[i] - mean) * rstd * load(j->gamma, i) + load_or(j->beta, i, 0);
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "add_layer_norm")) return nc_unsupported(call, "only add_layer_norm");
    tensor x = nc_input(call, "x"), y = nc_output(call, "y");
    size_t width = row_width(call, x);
    job j = {x, nc_input(call, "residual"), nc_input(call, "gamma"), nc_input(call, "beta"),
             y, nc_output(call, "residual_out"), width, nc_float(call, "epsilon")};
    if (!is_half(x) || !is_like(j.residual, x) || !is_like(y, x) || !is_like(j.total, x))
        return nc_unsupported(call, "only half types");
    if (!j.gamma || !is_float(j.gamma) || !is_float(j.beta))
        return nc_unsupported(call, "needs a float gamma");
    if (!width || width % 128 || width > MAX_WIDTH)
        return nc_unsupported(call, "only rows of a multiple of 128, up to 8192");
    float row[MAX_WIDTH] = {0};

    if (width <= NARROW) {
        for (size_t warp = 0; warp < WARPS; warp++)
            for (size_t base = warp * width; base < x->count; base += WARPS * width) {
                normalize(&j, base, FAULT == 1 ? warp * width : base, row);
                for (size_t i = 0; i < width; i++) store(y, base + i, row[i]);
            }
        return NC_OK;
    }
    for (size_t base = 0; base < x->count; base += width) {
        normalize(&j, base, base, row);
        for (size_t at = 0; at < width; at += TILE) {
            size_t end = FAULT == 2 ? at + TILE : min_size(at + TILE, width);
            for (size_t i = at; i < end; i++) store(y, base + i, row[i]);
        }
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
