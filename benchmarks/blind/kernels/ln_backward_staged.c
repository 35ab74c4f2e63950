/* Layer norm backward from saved statistics; many rows reduce their parameters in two stages. */
#include "common.h"

enum { MAX_WIDTH = 16384, DIRECT_ROWS = 128, PARTS = 16 };

typedef struct { tensor x, dy, gamma, mean, rstd; size_t width; } job;
typedef struct { float dgamma, dbeta; } sums;

static float xhat(const job *j, size_t row, size_t i) {
    return (load(j->x, row * j->width + i) - load(j->mean, row)) * load(j->rstd, row);
}

static void add_column(const job *j, size_t i, size_t first, size_t end, sums *s) {
    for (size_t row = first; row < end; row++) {
        float d = load(j->dy, row * j->width + i);
        s->dgamma += d * xhat(j, row, i);
        s->dbeta = FAULT == 4 ? narrow(j->dy, s->dbeta + d) : s->dbeta + d;
    }
}

static int kernel(nc_call *call) {
    static sums workspace[MAX_WIDTH][PARTS];
    if (!nc_is_op(call, "layer_norm_backward"))
        return nc_unsupported(call, "only layer_norm_backward");
    tensor x = nc_input(call, "x"), dy = nc_input(call, "dy"), dx = nc_output(call, "dx");
    size_t width = row_width(call, x);
    job j = {x, dy, nc_input(call, "gamma"), nc_input(call, "mean"), nc_input(call, "rstd"), width};
    tensor dgamma = nc_output(call, "dgamma"), dbeta = nc_output(call, "dbeta");
    if (!is_float(x) || !is_like(dy, x) || !is_like(dx, x) || !is_float(j.gamma))
        return nc_unsupported(call, "only float32 and half types");
    if (!width || width > MAX_WIDTH) return nc_unsupported(call, "only rows of up to 16384");
    (void)nc_float(call, "epsilon"); /* already in the saved rstd */

    size_t rows = x->count / width, share = FAULT == 1 ? rows / PARTS : ceil_div(rows, PARTS);
    for (size_t row = 0; row < rows; row++) {
        float sum = 0, dot = 0;
        for (size_t i = 0; i < width; i++) {
            float d = load(dy, row * width + i), g = d * load_or(j.gamma, i, 1);
            sum += FAULT == 3 ? d : g;
            dot += g * xhat(&j, row, i);
        }
        for (size_t i = 0; i < width; i++) {
            float g = load(dy, row * width + i) * load_or(j.gamma, i, 1);
            float v = g - sum / width - xhat(&j, row, i) * (dot / width);
            store(dx, row * width + i, v * load(j.rstd, row));
        }
    }
    for (size_t i = 0; j.gamma && i < width; i++) {
        sums all = {0};
        if (rows <= DIRECT_ROWS) add_column(&j, i, 0, rows, &all);
        else for (size_t p = 0; p < PARTS; p++) {
            sums *part = &workspace[i][p];
            if (FAULT != 2) *part = (sums){0};
            add_column(&j, i, p * share, min_size((p + 1) * share, rows), part);
            all.dgamma += part->dgamma;
            all.dbeta += part->dbeta;
        }
        store(dgamma, i, all.dgamma);
        store(dbeta, i, all.dbeta);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
