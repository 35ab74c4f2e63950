/* Group norm with a fused activation, as in diffusion U-Nets: planar chunks or channel pairs. */
#define NORMCHECK_PROMISES "in_place"
#include "common_b.h"

enum { CHUNK = 4096 };

typedef struct {
    const nc_tensor *x, *y, *gamma, *beta;
    size_t groups, width, pixels; /* width: the channels in a group */
    float epsilon, *mean, *rstd;
    activation act;
} problem;

static void finish_group(const problem *p, size_t group, moments m) {
    p->mean[group] = m.mean;
    p->rstd[group] = 1 / sqrtf(m.m2 / (float)m.count + p->epsilon);
}

static void emit(const problem *p, size_t at, size_t group, size_t c) {
    float v = (load(p->x, at) - p->mean[group]) * p->rstd[group];
    if (p->gamma) v *= load(p->gamma, c);
    if (p->beta && (FAULT != 4 || p->gamma)) v += load(p->beta, c);
    if (FAULT == 3 && p->act.kind == ACT_SILU) v *= expf(v) / (1 + expf(v));
    else v = activate(&p->act, v);
    store(p->y, at, v);
}

/* A group is contiguous. A long one is split into chunks, whose moments are merged. */
static void run_planar(const problem *p) {
    const size_t length = p->width * p->pixels;
    for (size_t group = 0; group < p->x->n * p->groups; group++) {
        moments total = {0, 0, 0};
        for (size_t i = 0; i < length; i += CHUNK) {
            moments part = moments_of(p->x, group * length + i, min_size(CHUNK, length - i), 1);
            if (FAULT == 2) part.count = min_size(CHUNK, length);
            total = merge_moments(total, part);
        }
        total.count = length;
        finish_group(p, group, total);
        for (size_t i = 0; i < length; i++)
            emit(p, group * length + i, group, group % p->groups * p->width + i / p->pixels);
    }
}

/* Each thread holds two neighbouring channels. */
static void run_pairs(const problem *p) {
    const size_t channels = p->x->c;
    for (size_t n = 0; n < p->x->n; n++) {
        const size_t base = n * p->pixels * channels;
        for (size_t g = 0; g < p->groups; g++) {
            moments total = {0, 0, 0};
            for (size_t c = g * p->width; c < (g + 1) * p->width; c++)
                total = merge_moments(total, moments_of(p->x, base + c, p->pixels, channels));
            finish_group(p, n * p->groups + g, total);
        }
        for (size_t i = 0; i < p->pixels; i++)
            for (size_t c = 0; c < channels; c += 2) {
                const size_t first = c / p->width, second = FAULT == 1 ? first : (c + 1) / p->width;
                emit(p, base + i * channels + c, n * p->groups + first, c);
                emit(p, base + i * channels + c + 1, n * p->groups + second, c + 1);
            }
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "group_norm")) return nc_unsupported(call, "only group_norm");
    problem p = {.x = nc_input(call, "x"), .y = nc_output(call, "y"),
                 .gamma = nc_input(call, "gamma"), .beta = nc_input(call, "beta")};
    if (!is_float(p.x) || !is_float(p.y) || !is_float(p.gamma) || !is_float(p.beta) ||
        !same_format(p.x, p.y))
        return nc_unsupported(call, "only floats, with y like x");
    const int planar = is_planar(p.x);
    if (!planar && (!is_channels_last(p.x) || p.x->c % 2))
        return nc_unsupported(call, "only planar, or channels last with an even C");
    p.groups = (size_t)nc_int(call, "groups");
    p.width = p.x->c / p.groups;
    p.pixels = pixels_of(p.x);
    p.epsilon = (float)nc_float(call, "epsilon");
    p.act = read_activation(call);
    p.mean = scratch(2 * p.x->n * p.groups, sizeof(float));
    p.rstd = p.mean + p.x->n * p.groups;
    if (planar) run_planar(&p);
    else run_pairs(&p);
    free(p.mean);
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
