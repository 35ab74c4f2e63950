/* float32 local response normalization across channels, for planar and interleaved images. */
#include "common.h"

typedef struct { long channels, before, after; float weight, beta, bias; } window;

static float respond(const window *w, float v, float sum) {
    return v * powf(w->bias + w->weight * sum, -w->beta);
}

static void planar_pixel(const window *w, const float *x, float *y, long plane) {
    float sum = 0;
    for (long c = 0; c < w->channels; c++) {
        long low = c - w->before, high = c + w->after;
        if (FAULT == 1 && c > 0) {
            if (high < w->channels) sum += square(x[high * plane]);
            if (low > 0) sum -= square(x[(low - 1) * plane]);
        } else {
            sum = 0;
            for (long k = low < 0 ? 0 : low; k <= high && k < w->channels; k++)
                sum += square(x[k * plane]);
        }
        y[c * plane] = respond(w, x[c * plane], sum);
    }
}

/* `left` counts the elements from this pixel to the end of the tensor. */
static void interleaved_pixel(const window *w, const float *x, float *y, long left) {
    long end = FAULT == 2 ? left : w->channels;
    for (long c = 0; c < w->channels; c++) {
        float sum = 0;
        for (long k = c < w->before ? 0 : c - w->before; k <= c + w->after && k < end; k++)
            sum += square(x[k]);
        y[c] = respond(w, x[c], sum);
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "lrn")) return nc_unsupported(call, "only lrn");
    tensor x = nc_input(call, "x"), y = nc_output(call, "y");
    int planar = is_layout(x, "NCHW");
    if (!is_dtype(x, "float32") || !is_like(y, x) || !(planar || is_layout(x, "NHWC")))
        return nc_unsupported(call, "only float32 in NCHW or NHWC");
    long size = nc_int(call, "size"), channels = x->c, plane = plane_size(x), count = x->count;
    long before = nc_text(call, "before") ? nc_int(call, "before") : (size - 1) / 2;
    long after = size - 1 - before, divisor = FAULT == 4 && size > channels ? channels : size;
    window w = {channels, FAULT == 3 ? after : before, FAULT == 3 ? before : after,
                nc_float(call, "alpha") / divisor, nc_float(call, "beta"), nc_float(call, "bias")};
    const float *in = x->data;
    float *out = y->data;

    for (long base = 0; base < count; base += channels * plane)
        for (long p = 0; p < plane; p++) {
            long at = base + (planar ? p : p * channels);
            if (planar) planar_pixel(&w, in + at, out + at, plane);
            else interleaved_pixel(&w, in + at, out + at, count - at);
        }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
