/* RMS norm backward for fine-tuning: programs take runs of narrow rows; wide rows go in chunks. */
#include "common.h"

enum { CHUNK = 4096, PROGRAMS = 108 };

typedef struct { tensor x, dy, gamma, rstd, dx; size_t width; float offset, *dgamma; } job;

static float dot_part(const job *j, size_t row, size_t first, size_t end) {
    float dot = 0, rstd = load(j->rstd, row);
    for (size_t i = first; i < end; i++) {
        float weight = load(j->gamma, i) + (FAULT == 3 ? 0 : j->offset);
        dot += load(j->dy, row * j->width + i) * weight * (load(j->x, row * j->width + i) * rstd);
    }
    return dot;
}

static void finish_row(const job *j, size_t row, float dot) {
    float rstd = load(j->rstd, row);
    for (size_t i = 0, at = row * j->width; i < j->width; i++, at++) {
        float d = load(j->dy, at), xhat = load(j->x, at) * rstd;
        float weight = load(j->gamma, i) + j->offset;
        store(j->dx, at, rstd * (d * weight - xhat * (dot / j->width)));
        if (FAULT == 4) xhat = xhat * weight / copysignf(fmaxf(fabsf(weight), 1e-5f), weight);
        j->dgamma[i] += d * xhat;
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "rms_norm_backward"))
        return nc_unsupported(call, "only rms_norm_backward");
    tensor x = nc_input(call, "x"), dgamma = nc_output(call, "dgamma");
    size_t width = row_width(call, x);
    job j = {x, nc_input(call, "dy"), nc_input(call, "gamma"), nc_input(call, "rstd"),
             nc_output(call, "dx"), width, nc_float(call, "gamma_offset"), NULL};
    if (!(is_dtype(x, "float32") || is_dtype(x, "bfloat16")) || !is_like(j.dy, x) ||
        !is_like(j.dx, x))
        return nc_unsupported(call, "only float32 and bfloat16");
    if (!j.gamma || !is_float(j.gamma)) return nc_unsupported(call, "needs a float gamma");
    if (!width) return nc_unsupported(call, "only the innermost axes");
    (void)nc_float(call, "epsilon"); /* already in the saved rstd */

    size_t rows = x->count / width, run = ceil_div(rows, PROGRAMS);
    j.dgamma = zeros(width, sizeof(float));
    if (width <= CHUNK) {
        for (size_t first = 0; first < rows; first += run) {
            float dot = 0;
            for (size_t row = first; row < min_size(first + run, rows); row++) {
                dot = (FAULT == 2 ? dot : 0) + dot_part(&j, row, 0, width);
                finish_row(&j, row, dot);
            }
        }
    } else {
        for (size_t row = 0; row < rows; row++) {
            float dot = 0;
            for (size_t at = 0; at < width; at += CHUNK)
                dot = (FAULT == 1 ? 0 : dot) + dot_part(&j, row, at, min_size(at + CHUNK, width));
            finish_row(&j, row, dot);
        }
    }
    for (size_t i = 0; i < width; i++) store(dgamma, i, j.dgamma[i]);
    free(j.dgamma);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
