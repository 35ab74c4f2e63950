/* Log-softmax backward from the saved y: a warp or a block for a row, tiles for an outer axis. */
#define NORMCHECK_PROMISES "unaligned"
#include "common_a.h"

enum { WARP = 32, WARP_LIMIT = 1024, THREADS = 256, UNROLL = 4, TILE = 64 };

typedef struct {
    span y, dy, dx;
    size_t classes, inner;
} params;

static float addend(const params *p, size_t at) {
    return FAULT == 1 && load(p->y, at) == -INFINITY ? 0 : load(p->dy, at);
}

static void put_gradient(const params *p, size_t at, float sum) {
    if (FAULT == 4) sum = narrow(p->dy.type, sum);
    store(p->dx, at, load(p->dy, at) - expf(load(p->y, at)) * sum);
}

static void warp_row(const params *p, size_t at) {
    float lane[WARP] = {0};
    for (size_t c = 0; c < p->classes; c++) lane[c % WARP] += addend(p, at + c);
    float sum = tree_sum(lane, WARP);
    for (size_t c = 0; c < p->classes; c++) put_gradient(p, at + c, sum);
}

static void block_row(const params *p, size_t at) {
    float lane[THREADS] = {0};
    size_t whole = p->classes - p->classes % (THREADS * UNROLL);
    for (size_t t = 0; t < THREADS; t++) {
        for (size_t c = t * UNROLL; c < whole; c += THREADS * UNROLL)
            for (size_t k = 0; k < UNROLL; k++) lane[t] += addend(p, at + c + k);
        for (size_t c = whole + t; c < p->classes; c += THREADS) {
            lane[t] += addend(p, at + c);
            if (FAULT == 3) break;
        }
    }
    float sum = tree_sum(lane, THREADS);
    for (size_t c = 0; c < p->classes; c++) put_gradient(p, at + c, sum);
}

static void spatial_image(const params *p, size_t at) {
    float sum[TILE] = {0};
    for (size_t base = 0; base < p->inner; base += TILE) {
        size_t lanes = min_size(TILE, p->inner - base), corner = at + base;
        if (FAULT != 2) memset(sum, 0, sizeof sum);
        for (size_t c = 0; c < p->classes; c++)
            for (size_t l = 0; l < lanes; l++) sum[l] += addend(p, corner + c * p->inner + l);
        for (size_t c = 0; c < p->classes; c++)
            for (size_t l = 0; l < lanes; l++) put_gradient(p, corner + c * p->inner + l, sum[l]);
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "log_softmax_backward"))
        return nc_unsupported(call, "only log_softmax_backward");
    const nc_tensor *y = nc_input(call, "y"), *dy = nc_input(call, "dy");
    const nc_tensor *x = nc_input(call, "x"), *dx = nc_output(call, "dx");
    if (type_of(x) == OTHER || !alike(x, y) || !alike(x, dy) || !alike(x, dx))
        return nc_unsupported(call, "one float type and one layout");
    int first, last;
    if (!reduced_run(call, y, &first, &last) || first != last || !is_dense(y) || !is_dense(dy) ||
        !is_dense(dx))
        return nc_unsupported(call, "only one axis of dense tensors");
    params p = {span_of(y), span_of(dy), span_of(dx), y->shape[first],
                extent(y, first + 1, (int)y->rank)};

    for (size_t outer = 0; outer < extent(y, 0, first); outer++) {
        size_t at = outer * p.classes * p.inner;
        if (p.inner > 1) spatial_image(&p, at);
        else if (p.classes <= WARP_LIMIT) warp_row(&p, at);
        else block_row(&p, at);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
