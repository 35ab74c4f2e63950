/* Space-to-batch for dilated convolutions: gathers whole pixels in NHWC, elements in NCHW. */
#include "common.h"

typedef struct { tensor x, y; long block_h, block_w, top, left; int fill; } job;

static void interleaved(const job *j, long batch, long n, long dh, long dw) {
    long height = j->x->h, width = j->x->w, bytes = j->x->c * j->x->itemsize;
    const char *in = (const char *)j->x->data + n * height * width * bytes;
    char *out = (char *)j->y->data + batch * j->y->h * j->y->w * bytes;
    for (long h = 0; h < (long)j->y->h; h++)
        for (long w = 0; w < (long)j->y->w; w++, out += bytes) {
            long row = h * j->block_h + dh - j->top, column = w * j->block_w + dw - j->left;
            if (row >= 0 && row < height && column >= 0 && column < width)
                memcpy(out, in + (row * width + column) * bytes, bytes);
            else
                memset(out, j->fill, FAULT == 1 ? (long)j->x->c : bytes);
        }
}

static void planar(const job *j, long batch, long n, long dh, long dw) {
    long height = j->x->h, width = j->x->w, channels = j->x->c, bytes = j->x->itemsize;
    char *out = (char *)j->y->data + batch * channels * j->y->h * j->y->w * bytes;
    for (long c = 0; c < channels; c++) {
        const char *in = (const char *)j->x->data + (n * channels + c) * height * width * bytes;
        for (long h = 0; h < (long)j->y->h; h++)
            for (long w = 0; w < (long)j->y->w; w++, out += bytes) {
                long row = h * j->block_h + dh - j->top, column = w * j->block_w + dw - j->left;
                long at = row * width + column;
                int in_row = FAULT == 2 ? at < height * width : column < width;
                if (row >= 0 && row < height && column >= 0 && in_row)
                    memcpy(out, in + at * bytes, bytes);
                else
                    memset(out, j->fill, bytes);
            }
    }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "space_to_batch_nd")) return nc_unsupported(call, "only space-to-batch");
    tensor x = nc_input(call, "x"), y = nc_output(call, "y");
    int is_planar = is_layout(x, "NCHW");
    if (!(is_planar || is_layout(x, "NHWC")) || !is_like(y, x))
        return nc_unsupported(call, "only NCHW and NHWC");
    long block[2] = {1, 1}, paddings[4] = {0};
    nc_ints(call, "block_shape", block, 2);
    nc_ints(call, "paddings", paddings, 4);
    int fill = FAULT == 3 && !is_dtype(x, "uint8") ? 0 : x->zero_point;
    job j = {x, y, block[0], block[1], paddings[0], paddings[FAULT == 4 ? 1 : 2], fill};

    for (size_t batch = 0; batch < y->n; batch++) {
        long n = batch % x->n, phase = batch / x->n;
        if (is_planar) planar(&j, batch, n, phase / j.block_w, phase % j.block_w);
        else interleaved(&j, batch, n, phase / j.block_w, phase % j.block_w);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
