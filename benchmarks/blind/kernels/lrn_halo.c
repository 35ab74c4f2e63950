/* LRN across channels: planar windows, or a padded row of squares; beta = 0.75 avoids pow. */
#include "common_b.h"

enum { MAX_SIZE = 32, MAX_CHANNELS = 8192 };

typedef struct {
    const nc_tensor *x, *y;
    size_t size, before;
    float weight, beta, bias;
} problem;

static void emit(const problem *p, size_t at, float sum) {
    const float base = p->bias + p->weight * sum;
    float factor;
    if (p->beta != 0.75f) factor = powf(base, -p->beta);
    else if (FAULT == 2) factor = 1 / sqrtf(sqrtf(base * base * base));
    else factor = 1 / (sqrtf(base) * sqrtf(sqrtf(base)));
    store(p->y, at, load(p->x, at) * factor);
}

static void run_planar(const problem *p) {
    const size_t pixels = pixels_of(p->x), channels = p->x->c;
    for (size_t n = 0; n < p->x->n; n++)
        for (size_t c = 0; c < channels; c++) {
            const size_t first = c > p->before ? c - p->before : 0;
            const size_t end = min_size(c + p->size - p->before, channels);
            for (size_t i = 0; i < pixels; i++) {
                float sum = 0;
                for (size_t k = first; k < end; k++) {
                    const float v = load(p->x, (n * channels + k) * pixels + i);
                    sum += v * v;
                }
                emit(p, (n * channels + c) * pixels + i, sum);
            }
        }
}

/* Zeros on both sides of the squares spare the window a bounds check. */
static void run_channels_last(const problem *p) {
    static float squares[MAX_CHANNELS + 2 * MAX_SIZE];
    const size_t channels = p->x->c;
    float *row = squares + MAX_SIZE;
    if (FAULT != 3) memset(row + channels, 0, MAX_SIZE * sizeof(float));
    for (size_t base = 0; base < p->x->count; base += channels) {
        for (size_t c = 0; c < channels; c++) {
            const float v = load(p->x, base + c);
            row[c] = v * v;
        }
        for (size_t c = 0; c < channels; c++) {
            const float *window = row + c - p->before;
            float sum = 0;
            for (size_t k = 0; k < p->size; k++) sum += window[k];
            emit(p, base + c, sum);
        }
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "lrn")) return nc_unsupported(call, "only lrn");
    problem p = {.x = nc_input(call, "x"), .y = nc_output(call, "y")};
    if (!is_float(p.x) || !is_float(p.y) || !same_format(p.x, p.y))
        return nc_unsupported(call, "only floats, with y like x");
    const int planar = is_planar(p.x);
    if (!planar && (!is_channels_last(p.x) || p.x->c > MAX_CHANNELS))
        return nc_unsupported(call, "only planar, or channels last up to 8192 channels");
    p.size = (size_t)nc_int(call, "size");
    const size_t centre = (p.size - 1) / 2;
    p.before = (size_t)attr_or(call, "before", (double)centre);
    if (p.size > MAX_SIZE || p.before >= p.size)
        return nc_unsupported(call, "only windows of up to 32 channels around their own");
    if (FAULT == 4 && !p.before) p.before = centre;
    const size_t span = FAULT == 1 ? min_size(p.size, p.x->c) : p.size;
    p.weight = (float)(nc_float(call, "alpha") / (double)span);
    p.beta = (float)nc_float(call, "beta");
    p.bias = (float)nc_float(call, "bias");
    if (planar) run_planar(&p);
    else run_channels_last(&p);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
