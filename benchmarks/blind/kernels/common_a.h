/* Element access, shape checks and reductions that several of the kernels share. */
#ifndef COMMON_A_H
#define COMMON_A_H

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include "normcheck.h"

#ifndef FAULT
#define FAULT 0
#endif

typedef enum { OTHER, F32, F16, BF16 } elem_type;

/* A typed pointer into a tensor. Its data is NULL if the tensor is absent. */
typedef struct {
    void *data;
    elem_type type;
} span;

static inline size_t min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t ceil_div(size_t a, size_t b) { return (a + b - 1) / b; }
static inline size_t elem_bytes(elem_type type) { return type == F32 ? 4 : 2; }

static inline elem_type type_of(const nc_tensor *t) {
    if (!t || t->scale != 1 || t->zero_point) return OTHER;
    if (nc_is(t, "float32", NULL)) return F32;
    if (nc_is(t, "float16", NULL)) return F16;
    return nc_is(t, "bfloat16", NULL) ? BF16 : OTHER;
}

static inline span span_of(const nc_tensor *t) {
    span s = {t ? (void *)t->data : NULL, type_of(t)};
    return s;
}

static inline span advance(span s, size_t elements) {
    s.data = (char *)s.data + elements * elem_bytes(s.type);
    return s;
}

static inline float load(span s, size_t i) {
    if (s.type == F32) return ((const float *)s.data)[i];
    uint16_t bits = ((const uint16_t *)s.data)[i];
    return (float)(s.type == F16 ? nc_from_float16(bits) : nc_from_bfloat16(bits));
}

static inline void store(span s, size_t i, float v) {
    if (s.type == F32) ((float *)s.data)[i] = v;
    else ((uint16_t *)s.data)[i] = s.type == F16 ? nc_to_float16(v) : nc_to_bfloat16(v);
}

/* v as a variable of that type would hold it. */
static inline float narrow(elem_type type, float v) {
    if (type == F16) return (float)nc_from_float16(nc_to_float16(v));
    return type == BF16 ? (float)nc_from_bfloat16(nc_to_bfloat16(v)) : v;
}

static inline float attribute_or(nc_call *call, const char *name, float fallback) {
    double value = nc_float(call, name);
    return isnan(value) ? fallback : (float)value;
}

static inline int text_is(nc_call *call, const char *name, const char *value) {
    const char *text = nc_text(call, name);
    return text && strcmp(text, value) == 0;
}

/* The product of shape[from] to shape[to - 1]. */
static inline size_t extent(const nc_tensor *t, int from, int to) {
    size_t product = 1;
    for (int d = from; d < to; d++) product *= t->shape[d];
    return product;
}

static inline size_t cols_of(const nc_tensor *t) { return t->shape[t->rank - 1]; }
static inline size_t rows_of(const nc_tensor *t) { return extent(t, 0, (int)t->rank - 1); }

/* Whether there are no gaps between the elements. An absent tensor fits. */
static inline int is_dense(const nc_tensor *t) {
    if (!t) return 1;
    if (t->rank > 1 && (size_t)nc_row_stride(t) != cols_of(t)) return 0;
    for (int d = 0; d < (int)t->rank; d++)
        if ((size_t)nc_stride(t, d) != extent(t, d + 1, (int)t->rank)) return 0;
    return 1;
}

static inline int has_dense_rows(const nc_tensor *t) {
    return nc_stride(t, (int)t->rank - 1) == 1;
}

/* Where an innermost row starts, under any strides of the outer dimensions. */
static inline size_t row_start(const nc_tensor *t, size_t row) {
    size_t offset = 0;
    (void)nc_row_stride(t); /* declares that padded rows are handled */
    for (int d = (int)t->rank - 2; d >= 0; d--) {
        offset += row % t->shape[d] * nc_stride(t, d);
        row /= t->shape[d];
    }
    return offset;
}

static inline int same_layout(const nc_tensor *a, const nc_tensor *b) {
    return strcmp(a->layout, b->layout) == 0;
}

static inline int alike(const nc_tensor *a, const nc_tensor *b) {
    return type_of(a) == type_of(b) && same_layout(a, b);
}

/* Whether t is a dense float vector of that length. */
static inline int is_vector(const nc_tensor *t, size_t length) {
    return type_of(t) != OTHER && is_dense(t) && t->count == length;
}

/* Whether the reduced axes are the adjacent dimensions *first to *last of an unblocked x. */
static inline int reduced_run(nc_call *call, const nc_tensor *x, int *first, int *last) {
    long axes[8];
    if (x->block || strspn(x->layout, "NCDHW") != strlen(x->layout)) return 0;
    int count = (int)nc_ints(call, "axes", axes, 8);
    if (count < 1) return 0;
    *first = *last = (int)axes[0];
    for (int i = 1; i < count; i++) {
        if (axes[i] < *first) *first = (int)axes[i];
        if (axes[i] > *last) *last = (int)axes[i];
    }
    return *last - *first + 1 == count;
}

static inline int reduces_last_axis(nc_call *call, const nc_tensor *x) {
    int first, last;
    return reduced_run(call, x, &first, &last) && first == (int)x->rank - 1;
}

/* Sums a power of two of lanes as a shuffle tree does. It overwrites them. */
static inline float tree_sum(float *lane, size_t lanes) {
    for (size_t step = lanes / 2; step; step /= 2)
        for (size_t i = 0; i < step; i++) lane[i] += lane[i + step];
    return lane[0];
}

static inline float inverse_rms(float squares, size_t count, float epsilon) {
    return 1.0f / sqrtf(squares / (float)count + epsilon);
}

#endif
