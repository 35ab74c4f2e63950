/* Space to batch for one or two spatial axes: pixel copies in NHWC, strided gathers in NCHW. */
#define NORMCHECK_PROMISES "unaligned int16"
#include "common_b.h"

typedef struct {
    const nc_tensor *x, *y;
    long block_h, block_w, top, left;
} problem;

static void pad(const nc_tensor *y, size_t at, size_t count) {
    if (FAULT == 1) memset((char *)y->data + at * y->itemsize, y->zero_point, count * y->itemsize);
    else for (size_t i = at; i < at + count; i++) nc_set(y, i, y->zero_point);
}

static void copy(const problem *p, size_t to, size_t from, size_t count) {
    const size_t size = p->x->itemsize;
    memcpy((char *)p->y->data + to * size, (const char *)p->x->data + from * size, count * size);
}

/* `shift` is the input column of the first output column. */
static void row_channels_last(const problem *p, size_t to, size_t from, long shift) {
    const size_t depth = p->x->c, width = p->y->w;
    if (width == p->x->w && (FAULT == 3 || p->block_w == 1)) {
        copy(p, to, from, width * depth);
        return;
    }
    for (size_t i = 0; i < width; i++) {
        const long w = (long)i * p->block_w + shift;
        if (w < 0 || w >= (long)p->x->w) pad(p->y, to + i * depth, depth);
        else copy(p, to + i * depth, from + (size_t)w * depth, depth);
    }
}

/* The range of columns that have a source is worked out once for the row. */
static void row_planar(const problem *p, size_t to, size_t from, long shift) {
    const size_t width = p->y->w, step = (size_t)p->block_w;
    const long rest = (long)p->x->w - shift;
    const size_t end = rest > 0 ? min_size(ceil_div((size_t)rest, step), width) : 0;
    const size_t skipped = shift >= 0 ? 0 : FAULT == 2 ? 1 : ceil_div((size_t)-shift, step);
    const size_t begin = min_size(skipped, end);
    pad(p->y, to, begin);
    for (size_t i = begin; i < end; i++) {
        const long source = (long)(from + i * step) + shift;
        copy(p, to + i, source > 0 ? (size_t)source : 0, 1);
    }
    pad(p->y, to + end, width - end);
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "space_to_batch_nd")) return nc_unsupported(call, "only space_to_batch_nd");
    const nc_tensor *x = nc_input(call, "x"), *y = nc_output(call, "y");
    const int planar = is_planar(x);
    if ((x->rank != 3 && x->rank != 4) || (!planar && !is_channels_last(x)) || !same_format(x, y))
        return nc_unsupported(call, "only NCW, NCHW, NWC and NHWC, with y like x");
    if (x->itemsize > 4) return nc_unsupported(call, "no float64");
    long block[2] = {1, 1}, pads[4] = {0};
    nc_ints(call, "block_shape", block, 2);
    nc_ints(call, "paddings", pads, 4);
    const problem p = x->rank == 3 ? (problem){x, y, 1, block[0], 0, pads[0]}
                                   : (problem){x, y, block[0], block[1], pads[0], pads[2]};

    const size_t planes = planar ? x->c : 1, depth = planar ? 1 : x->c;
    for (size_t b = 0; b < y->n; b++) {
        const long cell = (long)(b / x->n);
        const long cell_h = FAULT == 4 ? cell / p.block_h % p.block_h : cell / p.block_w;
        const long shift = cell % p.block_w - p.left;
        for (size_t c = 0; c < planes; c++)
            for (size_t i = 0; i < y->h; i++) {
                const size_t to = ((b * planes + c) * y->h + i) * y->w * depth;
                const long h = (long)i * p.block_h + cell_h - p.top;
                if (h < 0 || h >= (long)x->h) {
                    pad(y, to, y->w * depth);
                    continue;
                }
                const size_t from = ((b % x->n * planes + c) * x->h + (size_t)h) * x->w * depth;
                if (planar) row_planar(&p, to, from, shift);
                else row_channels_last(&p, to, from, shift);
            }
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
