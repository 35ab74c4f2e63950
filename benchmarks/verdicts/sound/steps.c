/* Sound float32 steps, as compiled kernels write them. Each works on `rows` rows of `n` floats. */
#include <math.h>
#include <stdint.h>
#include <string.h>

enum { LANES = 8, CHUNK = 16 };

typedef struct { float count, mean, m2; } Moments;

static float fold_lanes(float *lane) {
    for (int width = LANES / 2; width; width /= 2)
        for (int k = 0; k < width; k++) lane[k] += lane[k + width];
    return lane[0];
}

/* The sum of a * b in one accumulator. */
void dot_scalar(long rows, long n, const float *a, const float *b, float *out) {
    for (long r = 0; r < rows; r++, a += n, b += n) {
        float sum = 0;
        for (long i = 0; i < n; i++) sum += a[i] * b[i];
        out[r] = sum;
    }
}

/* The sum of a * b in vector lanes with FMA, and a scalar tail. */
void dot_lanes(long rows, long n, const float *a, const float *b, float *out) {
    for (long r = 0; r < rows; r++, a += n, b += n) {
        float lane[LANES] = {0};
        long i = 0;
        for (; i + LANES <= n; i += LANES)
            for (int k = 0; k < LANES; k++) lane[k] = fmaf(a[i + k], b[i + k], lane[k]);
        float sum = fold_lanes(lane);
        for (; i < n; i++) sum = fmaf(a[i], b[i], sum);
        out[r] = sum;
    }
}

static Moments welford_run(const float *x, long n) {
    Moments m = {0, 0, 0};
    for (long i = 0; i < n; i++) {
        float delta = x[i] - m.mean;
        m.count += 1;
        m.mean += delta / m.count;
        m.m2 += delta * (x[i] - m.mean);
    }
    return m;
}

static Moments chan_merge(Moments a, Moments b) {
    float count = a.count + b.count, share = b.count / count, delta = b.mean - a.mean;
    Moments m = {count, fmaf(delta, share, a.mean), a.m2 + b.m2 + delta * delta * share * a.count};
    return m;
}

static Moments chunks_in_turn(const float *x, long n) {
    Moments m = welford_run(x, n < CHUNK ? n : CHUNK);
    for (long i = CHUNK; i < n; i += CHUNK)
        m = chan_merge(m, welford_run(x + i, n - i < CHUNK ? n - i : CHUNK));
    return m;
}

static Moments chunks_in_a_tree(const float *x, long n) {
    if (n <= CHUNK) return welford_run(x, n);
    return chan_merge(chunks_in_a_tree(x, n / 2), chunks_in_a_tree(x + n / 2, n - n / 2));
}

#define FOR_EACH_ROW(name, moments_of)                                       \
    void name(long rows, long n, const float *x, float *mean, float *var) {  \
        for (long r = 0; r < rows; r++) {                                    \
            Moments m = moments_of(x + r * n, n);                            \
            mean[r] = m.mean;                                                \
            var[r] = m.m2 / m.count;                                         \
        }                                                                    \
    }

FOR_EACH_ROW(welford, welford_run)
FOR_EACH_ROW(chan_in_turn, chunks_in_turn)
FOR_EACH_ROW(chan_in_a_tree, chunks_in_a_tree)

/* A 4-bit estimate and three Newton steps: within 2 ulp. */
void rsqrt_newton(long rows, long n, const float *v, float *out) {
    for (long i = 0; i < rows * n; i++) {
        uint32_t bits;
        float y;
        memcpy(&bits, v + i, sizeof bits);
        bits = 0x5f3759df - (bits >> 1);
        memcpy(&y, &bits, sizeof y);
        for (int step = 0; step < 3; step++) y = fmaf(0.5f * y, fmaf(-v[i] * y, y, 1), y);
        out[i] = isnormal(v[i]) ? y : 1 / sqrtf(v[i]);
    }
}

/* Scale and shift folded into one FMA for each element. */
void apply_folded(long rows, long n, const float *x, const float *mean, const float *rstd,
                  const float *gamma, const float *beta, float *y) {
    for (long r = 0; r < rows; r++)
        for (long i = r * n; i < (r + 1) * n; i++) {
            float scale = gamma[i] * rstd[r];
            y[i] = fmaf(x[i], scale, fmaf(-mean[r], scale, beta[i]));
        }
}
