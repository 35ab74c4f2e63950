/* Inference batch norm with cached folded coefficients: floats, or 8-bit codes in fixed point. */
#define NORMCHECK_PROMISES "in_place unaligned"
#include "common_b.h"

enum { MEAN, VAR, GAMMA, BETA, PARAMS };
enum { FRACTION = 16 };

/* The last operator's parameters, and y = (x - mean) * gain + beta prepared from them. */
static struct {
    size_t channels;
    float epsilon, *params, *gain;
} cache;

/* Takes over `params`, which has PARAMS values for each channel. */
static void prepare(float *params, size_t channels, float epsilon) {
    if (cache.channels == channels && (FAULT == 3 || cache.epsilon == epsilon) &&
        !memcmp(cache.params, params, channels * PARAMS * sizeof(float))) {
        free(params);
        return;
    }
    free(cache.params);
    free(cache.gain);
    cache.channels = channels;
    cache.epsilon = epsilon;
    cache.params = params;
    cache.gain = scratch(channels, sizeof(float));
    for (size_t c = 0; c < channels; c++) {
        const float *p = params + c * PARAMS;
        const int pruned = FAULT == 4 && p[VAR] == 0;
        cache.gain[c] = pruned ? 0 : (float)(p[GAMMA] / sqrt((double)p[VAR] + epsilon));
    }
}

static void run_float(const nc_tensor *x, const nc_tensor *y, const activation *act) {
    const size_t run = is_planar(x) ? pixels_of(x) : 1;
    for (size_t i = 0; i < x->count; i++) {
        const size_t c = i / run % x->c;
        const float *p = cache.params + c * PARAMS;
        const double v = ((double)load(x, i) - p[MEAN]) * cache.gain[c] + p[BETA];
        store(y, i, activate(act, (float)v));
    }
}

static void run_quantized(const nc_tensor *x, const nc_tensor *y, const activation *act) {
    const double one = 1 << FRACTION;
    double low = round(act->low / y->scale) + y->zero_point;
    const double high = round(act->high / y->scale) + y->zero_point;
    if (FAULT == 1 && act->kind == ACT_RELU) low = nc_is(y, "int8", NULL) ? -128 : 0;
    for (size_t c = 0; c < x->c; c++) {
        const float *p = cache.params + c * PARAMS;
        const double slope = cache.gain[c] * x->scale / y->scale;
        const double offset = (p[BETA] - (double)p[MEAN] * cache.gain[c]) / y->scale;
        const int fits = fabs(slope) < 0x1p30 && fabs(offset) < 0x1p40;
        const int64_t multiplier = fits ? llround(slope * one) : 0;
        int64_t bias = fits ? llround(offset * one) : 0;
        if (FAULT == 2) bias = (int32_t)bias;
        for (size_t i = c; i < x->count; i += x->c) {
            const int centred = (int)nc_get(x, i) - x->zero_point;
            const int64_t sum = centred * multiplier + bias + (1 << (FRACTION - 1));
            const double steps = fits ? (double)(sum >> FRACTION) : centred * slope + offset;
            nc_set(y, i, fmin(fmax(steps + y->zero_point, low), high));
        }
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "batch_norm")) return nc_unsupported(call, "only batch_norm");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const nc_tensor *given[PARAMS] = {nc_input(call, "mean"), nc_input(call, "var"),
                                      nc_input(call, "gamma"), nc_input(call, "beta")};
    const activation act = read_activation(call);
    const int quantized = nc_is(x, "int8", NULL) || nc_is(x, "uint8", NULL);
    if (!same_format(x, y) || (!quantized && (!is_float(x) || !is_float(y))))
        return nc_unsupported(call, "only floats or 8-bit codes, with y like x");
    if (!is_channels_last(x) && (quantized || !is_planar(x)))
        return nc_unsupported(call, "only channels last, or planar floats");
    if (act.kind == ACT_LEAKY || act.kind == ACT_SILU)
        return nc_unsupported(call, "only relu and clamp are fused");
    for (int k = 0; k < PARAMS; k++)
        if (!is_float(given[k])) return nc_unsupported(call, "only float parameters");

    float *params = scratch(x->c * PARAMS, sizeof(float));
    for (size_t c = 0; c < x->c; c++)
        for (int k = 0; k < PARAMS; k++) params[c * PARAMS + k] = load_or(given[k], c, k == GAMMA);
    prepare(params, x->c, (float)nc_float(call, "epsilon"));
    if (quantized) run_quantized(x, y, &act);
    else run_float(x, y, &act);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
