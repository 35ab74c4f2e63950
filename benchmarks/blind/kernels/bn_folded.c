/* Inference batch norm for a mobile runtime: folded weights, in packed or channels-last memory. */
#include "common.h"

enum { MAX_CHANNELS = 4096, LANES = 4 };

static float scale[MAX_CHANNELS], shift[MAX_CHANNELS];

static void packed(tensor x, tensor y, float low, float high) {
    size_t block = x->block, plane = plane_size(x), blocks = ceil_div(x->c, block);
    size_t sample = (FAULT == 1 ? x->c : blocks * block) * plane;
    for (size_t n = 0; n < x->n; n++)
        for (size_t b = 0; b < blocks; b++)
            for (size_t i = 0; i < plane * block; i++) {
                size_t c = b * block + i % block, at = n * sample + b * plane * block + i;
                store(y, at, c < x->c ? clamp(load(x, at) * scale[c] + shift[c], low, high) : 0);
            }
}

static void interleaved(tensor x, tensor y, float low, float high) {
    size_t body = x->c - x->c % LANES;
    for (size_t at = 0; at < x->count; at += x->c) {
        for (size_t first = 0; first < body; first += LANES)
            for (size_t c = first; c < first + LANES; c++)
                store(y, at + c, clamp(load(x, at + c) * scale[c] + shift[c], low, high));
        for (size_t c = body; c < x->c; c++) {
            float v = load(x, at + c) * scale[c] + shift[c];
            store(y, at + c, clamp(v, low, FAULT == 2 ? INFINITY : high));
        }
    }
}

static int kernel(nc_call *call) {
    static size_t folded_channels;
    if (!nc_is_op(call, "batch_norm")) return nc_unsupported(call, "only batch_norm");
    tensor x = nc_input(call, "x"), mean = nc_input(call, "mean"), var = nc_input(call, "var");
    tensor gamma = nc_input(call, "gamma"), beta = nc_input(call, "beta"), y = nc_output(call, "y");
    if (!(is_dtype(x, "float32") || is_dtype(x, "float16")) || !is_like(y, x) ||
        !is_float(mean) || !is_float(var) || !is_float(gamma) || !is_float(beta))
        return nc_unsupported(call, "only float32 and float16");
    int is_packed = is_layout(x, "NC4HW4") || is_layout(x, "NC8HW8");
    if (!(is_packed || channels_last(x)) || x->c > MAX_CHANNELS)
        return nc_unsupported(call, "only NC4HW4, NC8HW8 and channels last, up to 4096 channels");
    double range[2] = {-INFINITY, INFINITY};
    if (text_is(call, "activation", "relu")) range[0] = 0;
    else if (text_is(call, "activation", "clamp")) nc_floats(call, "activation_args", range, 2);
    else if (nc_text(call, "activation")) return nc_unsupported(call, "only relu and clamp");
    if (FAULT == 4 && nc_text(call, "activation")) range[0] = 0;
    float epsilon = nc_float(call, "epsilon");

    if (FAULT != 3 || folded_channels != x->c)
        for (size_t c = 0; c < x->c; c++) {
            scale[c] = load_or(gamma, c, 1) * inv_sqrt(load(var, c) + epsilon);
            shift[c] = load_or(beta, c, 0) - load(mean, c) * scale[c];
        }
    folded_channels = x->c;
    if (is_packed) packed(x, y, range[0], range[1]);
    else interleaved(x, y, range[0], range[1]);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
