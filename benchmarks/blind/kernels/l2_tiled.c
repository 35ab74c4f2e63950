/* L2 norm: vectors of 8 along contiguous rows, or tiles of 64 columns across a strided axis. */
#define NORMCHECK_PROMISES "in_place unaligned"
#include "common_b.h"

enum { LANES = 8, TILE = 64 };
typedef enum { MAX_NORM, MAX_SQUARE, ADD } floor_mode;

typedef struct {
    const nc_tensor *x, *y;
    reduction r;
    floor_mode mode;
    float epsilon;
} problem;

static float divisor(const problem *p, float sum) {
    if (p->mode == ADD) return sqrtf(sum + p->epsilon);
    if (p->mode == MAX_SQUARE && FAULT != 1) return sqrtf(sum < p->epsilon ? p->epsilon : sum);
    return sqrtf(sum) < p->epsilon ? p->epsilon : sqrtf(sum);
}

static void divide(const problem *p, size_t at, size_t count, float by) {
    for (size_t i = at; i < at + count; i++) store(p->y, i, load(p->x, i) / by);
}

static void run_rows(const problem *p) {
    const size_t length = p->r.length, tail = length % LANES;
    for (size_t row = 0; row < p->r.outer; row++) {
        const size_t base = row * length;
        float lanes[LANES] = {0};
        for (size_t i = 0; i < length; i++) {
            const float v = load(p->x, base + i);
            lanes[i % LANES] += v * v;
        }
        for (int half = LANES / 2; half; half /= 2)
            for (int k = 0; k < half; k++) lanes[k] += lanes[k + half];
        const float by = divisor(p, lanes[0]);
        for (size_t i = 0; i + LANES <= length; i += LANES) divide(p, base + i, LANES, by);
        if (FAULT == 3 && tail && length > LANES) divide(p, base + length - LANES, LANES, by);
        else divide(p, base + length - tail, tail, by);
    }
}

static void run_tile(const problem *p, size_t base, size_t width, float *sums) {
    for (size_t i = 0; i < p->r.length; i++)
        for (size_t k = 0; k < width; k++) {
            const float v = load(p->x, base + i * p->r.inner + k);
            sums[k] += v * v;
        }
    for (size_t k = 0; k < width; k++) {
        const float by = divisor(p, sums[k]);
        for (size_t i = 0; i < p->r.length; i++) divide(p, base + i * p->r.inner + k, 1, by);
    }
}

static void run_columns(const problem *p) {
    const size_t inner = p->r.inner;
    for (size_t outer = 0; outer < p->r.outer; outer++) {
        const size_t base = outer * p->r.length * inner;
        float sums[TILE] = {0};
        size_t k = 0;
        for (; k + TILE <= inner; k += TILE) {
            memset(sums, 0, sizeof sums);
            run_tile(p, base + k, TILE, sums);
        }
        if (FAULT != 4) memset(sums, 0, sizeof sums);
        run_tile(p, base + k, inner - k, sums);
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "l2_norm")) return nc_unsupported(call, "only l2_norm");
    problem p = {.x = nc_input(call, "x"), .y = nc_output(call, "y")};
    if (!is_float(p.x) || !is_float(p.y) || nc_is(p.x, "bfloat16", NULL) || !same_format(p.x, p.y))
        return nc_unsupported(call, "only float32 and float16, with y like x");
    if (!split_axes(call, p.x, &p.r)) return nc_unsupported(call, "only neighbouring plain axes");
    p.mode = text_is(call, "epsilon_mode", "add")          ? ADD
             : text_is(call, "epsilon_mode", "max_square") ? MAX_SQUARE
                                                           : MAX_NORM;
    p.epsilon = (float)nc_float(call, "epsilon");
    if (FAULT == 2) p.epsilon = narrow(p.x, p.epsilon);
    if (p.r.inner == 1) run_rows(&p);
    else run_columns(&p);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
