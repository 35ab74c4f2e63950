/* Helpers shared by the kernels of this set. -DFAULT=1..4 selects a fault; 0 is sound. */
#ifndef COMMON_B_H
#define COMMON_B_H

#include <float.h>
#include <math.h>
#include "normcheck.h"

#ifndef FAULT
#define FAULT 0
#endif

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t pixels_of(const nc_tensor *t) { return t->d * t->h * t->w; }

/* Zeroed scratch memory. */
static inline void *scratch(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    if (!memory) abort();
    return memory;
}

/* Whether the tensor is absent or holds unscaled float32, float16 or bfloat16. */
static inline int is_float(const nc_tensor *t) {
    if (!t) return 1;
    if (t->scale != 1 || t->zero_point) return 0;
    return nc_is(t, "float32", NULL) || nc_is(t, "float16", NULL) || nc_is(t, "bfloat16", NULL);
}

static inline int same_format(const nc_tensor *a, const nc_tensor *b) {
    return nc_is(b, a->dtype, a->layout);
}

static inline int is_planar(const nc_tensor *t) {
    return nc_is(t, NULL, "NCW") || nc_is(t, NULL, "NCHW") || nc_is(t, NULL, "NCDHW");
}

static inline int is_channels_last(const nc_tensor *t) {
    return nc_is(t, NULL, "NC") || nc_is(t, NULL, "NWC") || nc_is(t, NULL, "NHWC") ||
           nc_is(t, NULL, "NDHWC");
}

/* Loads and stores for the tensors that is_float accepts. */
static inline float load(const nc_tensor *t, size_t i) {
    if (t->itemsize == 4) return ((const float *)t->data)[i];
    const uint16_t bits = ((const uint16_t *)t->data)[i];
    return t->dtype[0] == 'b' ? nc_from_bfloat16(bits) : nc_from_float16(bits);
}

static inline float load_or(const nc_tensor *t, size_t i, float absent) {
    return t ? load(t, i) : absent;
}

static inline void store(const nc_tensor *t, size_t i, float v) {
    if (t->itemsize == 4) ((float *)t->data)[i] = v;
    else ((uint16_t *)t->data)[i] = t->dtype[0] == 'b' ? nc_to_bfloat16(v) : nc_to_float16(v);
}

/* v as the tensor's dtype would hold it. */
static inline float narrow(const nc_tensor *t, float v) {
    if (t->itemsize == 4) return v;
    if (t->dtype[0] == 'b') return nc_from_bfloat16(nc_to_bfloat16(v));
    return nc_from_float16(nc_to_float16(v));
}

static inline double attr_or(nc_call *call, const char *name, double absent) {
    const double value = nc_float(call, name);
    return isnan(value) ? absent : value;
}

static inline int text_is(nc_call *call, const char *name, const char *value) {
    const char *text = nc_text(call, name);
    return text && !strcmp(text, value);
}

/* x as [outer, length, inner], where length spans the reduced axes. */
typedef struct {
    size_t outer, length, inner;
    int first, last; /* the reduced positions in x->shape */
} reduction;

/* Gives 0 unless the reduced axes are neighbours in the memory of an unblocked tensor. */
static inline int split_axes(nc_call *call, const nc_tensor *x, reduction *r) {
    long axes[NC_MAX_RANK];
    const int count = nc_ints(call, "axes", axes, NC_MAX_RANK);
    if (count < 1 || x->block || strpbrk(x->layout, "0123456789")) return 0;
    r->first = r->last = (int)axes[0];
    for (int i = 1; i < count; i++) {
        if (axes[i] < r->first) r->first = (int)axes[i];
        if (axes[i] > r->last) r->last = (int)axes[i];
    }
    r->outer = r->length = r->inner = 1;
    for (int i = 0; i < x->rank; i++)
        *(i < r->first ? &r->outer : i > r->last ? &r->inner : &r->length) *= x->shape[i];
    return r->last - r->first + 1 == count;
}

typedef enum { ACT_NONE, ACT_RELU, ACT_CLAMP, ACT_LEAKY, ACT_SILU } activation_kind;
typedef struct {
    activation_kind kind;
    float low, high, slope;
} activation;

static inline activation read_activation(nc_call *call) {
    activation act = {ACT_NONE, -INFINITY, INFINITY, 0.01f};
    double args[2];
    const int count = nc_floats(call, "activation_args", args, 2);
    if (text_is(call, "activation", "relu")) {
        act.kind = ACT_RELU;
        act.low = 0;
    } else if (text_is(call, "activation", "clamp")) {
        act.kind = ACT_CLAMP;
        if (count == 2) act.low = (float)args[0], act.high = (float)args[1];
    } else if (text_is(call, "activation", "leaky_relu")) {
        act.kind = ACT_LEAKY;
        if (count == 1) act.slope = (float)args[0];
    } else if (text_is(call, "activation", "silu")) {
        act.kind = ACT_SILU;
    }
    return act;
}

static inline float activate(const activation *act, float v) {
    if (act->kind == ACT_LEAKY) return v < 0 ? v * act->slope : v;
    if (act->kind == ACT_SILU) {
        const float e = expf(-fabsf(v));
        return (v < 0 ? v * e : v) / (1 + e);
    }
    return v < act->low ? act->low : v > act->high ? act->high : v;
}

/* The mean and the sum of squared deviations of `count` elements. */
typedef struct {
    size_t count;
    float mean, m2;
} moments;

/* Two passes over `count` elements that lie `step` apart. */
static inline moments moments_of(const nc_tensor *x, size_t at, size_t count, size_t step) {
    float sum = 0, m2 = 0;
    for (size_t i = 0; i < count; i++) sum += load(x, at + i * step);
    const float mean = sum / (float)count;
    for (size_t i = 0; i < count; i++) {
        const float d = load(x, at + i * step) - mean;
        m2 += d * d;
    }
    return (moments){count, mean, m2};
}

/* Chan's merge. */
static inline moments merge_moments(moments a, moments b) {
    if (!a.count) return b;
    if (!b.count) return a;
    const size_t count = a.count + b.count;
    const float delta = b.mean - a.mean, share = (float)b.count / (float)count;
    return (moments){count, a.mean + delta * share,
                     a.m2 + b.m2 + delta * share * delta * (float)a.count};
}

#endif
