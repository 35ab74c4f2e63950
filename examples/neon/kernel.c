/* Instance norm and batch norm in NC4HW4 for AArch64: one NEON vector holds a block's channels. */
#include <arm_neon.h>
#include <stdbool.h>

#include "normcheck.h"

enum { LANES = 4, LONGEST_RUN = 64 };

typedef struct {
    float32x4_t mean, variance;
} moments;

/* The sum of x - center, or of its square. In halves, as a running sum drifts on large planes. */
static float32x4_t sum(const float *x, size_t size, float32x4_t center, bool squared) {
    const size_t half = size / 2;
    if (size > LONGEST_RUN)
        return vaddq_f32(sum(x, half, center, squared),
                         sum(x + half * LANES, size - half, center, squared));
    float32x4_t total = vdupq_n_f32(0);
    for (size_t i = 0; i < size; i++) {
        const float32x4_t term = vsubq_f32(vld1q_f32(x + i * LANES), center);
        total = squared ? vfmaq_f32(total, term, term) : vaddq_f32(total, term);
    }
    return total;
}

/* Two passes: E[x^2] - E[x]^2 would cancel on data far from zero. */
static moments plane_moments(const float *x, size_t size) {
    const float32x4_t count = vdupq_n_f32((float)size), zero = vdupq_n_f32(0);
    const float32x4_t mean = vdivq_f32(sum(x, size, zero, false), count);
    return (moments){mean, vdivq_f32(sum(x, size, mean, true), count)};
}

/* Lanes past the last channel are written as zeros, whatever the input holds there. */
static void normalize_plane(const float *x, float *y, size_t size, size_t channels, moments m,
                            float32x4_t gamma, float32x4_t beta, float epsilon) {
    const uint32x4_t live = vcltq_u32((uint32x4_t){0, 1, 2, 3}, vdupq_n_u32((uint32_t)channels));
    const float32x4_t root = vsqrtq_f32(vaddq_f32(m.variance, vdupq_n_f32(epsilon)));
    const float32x4_t scale = vdivq_f32(gamma, root);
    for (size_t i = 0; i < size; i++) {
        const float32x4_t centered = vsubq_f32(vld1q_f32(x + i * LANES), m.mean);
        vst1q_f32(y + i * LANES, vbslq_f32(live, vfmaq_f32(beta, centered, scale), vdupq_n_f32(0)));
    }
}

/* A parameter has C elements and no padding, so a whole vector may not be loaded from its end. */
static float32x4_t load_block(const nc_tensor *parameter, size_t first, float absent) {
    float lanes[LANES] = {absent, absent, absent, absent};
    for (size_t i = 0; parameter && i < LANES && first + i < parameter->c; i++)
        lanes[i] = (float)nc_get(parameter, first + i);
    return vld1q_f32(lanes);
}

static int kernel(nc_call *call) {
    const int is_batch_norm = nc_is_op(call, "batch_norm");
    if (!is_batch_norm && !nc_is_op(call, "instance_norm"))
        return nc_unsupported(call, "only instance_norm and batch_norm");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    if (!nc_is(x, "float32", "NC4HW4") || !nc_is(y, "float32", "NC4HW4"))
        return nc_unsupported(call, "only float32 in NC4HW4");
    if (nc_text(call, "activation")) return nc_unsupported(call, "no activation");

    const nc_tensor *gamma = nc_input(call, "gamma"), *beta = nc_input(call, "beta");
    const float epsilon = (float)nc_float(call, "epsilon");
    const size_t size = x->h * x->w;
    const float *source = x->data;
    float *target = y->data;
    for (size_t n = 0; n < x->n; n++)
        for (size_t c = 0; c < x->c; c += LANES, source += size * LANES, target += size * LANES) {
            const moments m = is_batch_norm ? (moments){load_block(nc_input(call, "mean"), c, 0),
                                                        load_block(nc_input(call, "var"), c, 1)}
                                            : plane_moments(source, size);
            normalize_plane(source, target, size, x->c - c, m, load_block(gamma, c, 1),
                            load_block(beta, c, 0), epsilon);
        }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
