/* Helpers that the kernels share. FAULT=0 is the sound kernel; 1 to 4 switch on one fault. */
#ifndef COMMON_H
#define COMMON_H

#include <math.h>
#include "normcheck.h"

#ifndef FAULT
#define FAULT 0
#endif

/* Kept out of line, so that the kernels compile quickly. */
#define HELPER static __attribute__((noinline, unused))

typedef const nc_tensor *tensor;

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t plane_size(tensor t) { return t->d * t->h * t->w; }
static inline float square(float v) { return v * v; }
static inline float inv_sqrt(float v) { return 1.0f / sqrtf(v); }
/* A NaN passes through. */
static inline float clamp(float v, float low, float high) {
    return v < low ? low : v > high ? high : v;
}

HELPER int is_dtype(tensor t, const char *dtype) { return nc_is(t, dtype, NULL); }
HELPER int is_layout(tensor t, const char *layout) { return nc_is(t, NULL, layout); }
HELPER int is_half(tensor t) { return is_dtype(t, "float16") || is_dtype(t, "bfloat16"); }
/* float32 or a half type. An absent tensor fits. */
HELPER int is_float(tensor t) { return is_dtype(t, "float32") || is_half(t); }
HELPER int is_like(tensor t, tensor model) { return nc_is(t, model->dtype, model->layout); }
HELPER int channels_first(tensor t) {
    return is_layout(t, "NC") || is_layout(t, "NCW") || is_layout(t, "NCHW") ||
           is_layout(t, "NCDHW");
}
HELPER int channels_last(tensor t) {
    return is_layout(t, "NC") || is_layout(t, "NWC") || is_layout(t, "NHWC") ||
           is_layout(t, "NDHWC");
}

HELPER float load(tensor t, size_t i) { return (float)nc_get(t, i); }
HELPER void store(tensor t, size_t i, float v) { nc_set(t, i, v); }
static inline float load_or(tensor t, size_t i, float absent) { return t ? load(t, i) : absent; }
/* The value as a variable of t's dtype would hold it. */
HELPER float narrow(tensor t, float v) {
    if (t->itemsize != 2) return v;
    return t->dtype[0] == 'b' ? nc_from_bfloat16(nc_to_bfloat16(v))
                              : nc_from_float16(nc_to_float16(v));
}

/* Sees x as [outer, width, inner] with the axes in the middle. Gives 0 if it is not so. */
HELPER size_t reduced_width(nc_call *call, tensor x, size_t *inner) {
    long axes[NC_MAX_RANK], first = x->rank, last = -1;
    int count = nc_ints(call, "axes", axes, NC_MAX_RANK);
    size_t width = 1;
    if (x->block) return 0;
    for (int i = 0; i < count; i++) {
        if (axes[i] < first) first = axes[i];
        if (axes[i] > last) last = axes[i];
        width *= x->shape[axes[i]];
    }
    *inner = 1;
    for (long a = last + 1; a < x->rank; a++) *inner *= x->shape[a];
    return last - first + 1 == count ? width : 0;
}

/* The length of a row, or 0 unless the axes are innermost in memory. */
HELPER size_t row_width(nc_call *call, tensor x) {
    size_t inner = 0, width = reduced_width(call, x, &inner);
    return inner == 1 ? width : 0;
}

HELPER int text_is(nc_call *call, const char *name, const char *value) {
    const char *text = nc_text(call, name);
    return text && !strcmp(text, value);
}

/* Zeroed memory, to be freed by the caller. */
HELPER void *zeros(size_t count, size_t size) {
    void *memory = calloc(count, size);
    if (!memory) abort();
    return memory;
}

/* A count, its mean, and its sum of squared deviations. */
typedef struct { float count, mean, m2; } moments;

/* Two passes over `count` elements that lie `stride` apart. */
HELPER moments moments_of(tensor x, size_t first, size_t count, size_t stride) {
    double sum = 0, m2 = 0;
    for (size_t i = 0; i < count; i++) sum += load(x, first + i * stride);
    float mean = sum / count;
    for (size_t i = 0; i < count; i++) m2 += square(load(x, first + i * stride) - mean);
    return (moments){count, mean, m2};
}

/* Chan's update. */
HELPER moments merge(moments a, moments b) {
    if (a.count == 0) return b;
    float count = a.count + b.count, delta = b.mean - a.mean, share = b.count / count;
    return (moments){count, a.mean + delta * share, a.m2 + b.m2 + square(delta) * a.count * share};
}

#endif
