/* Batch-to-space for a microcontroller: scatters NHWC pixels, with a short cut without crops. */
#include "common.h"

typedef struct { tensor x, y; size_t block_h, block_w, top, left; } job;

static void copy_pixel(const job *j, size_t from, size_t to) {
    size_t bytes = j->x->c * j->x->itemsize, words = bytes - bytes % 4;
    const char *source = (const char *)j->x->data + from * bytes;
    char *target = (char *)j->y->data + to * bytes;
    memcpy(target, source, words);
    if (FAULT != 4 || !words) memcpy(target + words, source + words, bytes - words);
}

static void whole_image(const job *j, size_t batch, size_t n, size_t phase) {
    size_t per_row = FAULT == 1 ? j->block_h : j->block_w;
    size_t dh = phase / per_row % j->block_h, dw = phase % j->block_w;
    for (size_t h = 0; h < j->x->h; h++)
        for (size_t w = 0; w < j->x->w; w++)
            copy_pixel(j, (batch * j->x->h + h) * j->x->w + w,
                       (n * j->y->h + h * j->block_h + dh) * j->y->w + w * j->block_w + dw);
}

/* The first input index whose place, before cropping, is at least `place`. */
static size_t first_index(size_t place, size_t shift, size_t block) {
    return place > shift ? ceil_div(place - shift, block) : 0;
}

static void cropped_image(const job *j, size_t batch, size_t n, size_t phase) {
    size_t dh = phase / j->block_w, dw = phase % j->block_w;
    size_t end_h = first_index(j->top + j->y->h, dh, j->block_h);
    size_t first_w = first_index(j->left, dw, j->block_w);
    size_t end_w = FAULT == 2 ? first_w + j->y->w / j->block_w
                              : first_index(j->left + j->y->w, dw, j->block_w);
    for (size_t h = first_index(j->top, dh, j->block_h); h < end_h; h++)
        for (size_t w = first_w; w < end_w; w++) {
            size_t row = h * j->block_h + dh - j->top, column = w * j->block_w + dw - j->left;
            copy_pixel(j, (batch * j->x->h + h) * j->x->w + w,
                       (n * j->y->h + row) * j->y->w + column);
        }
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "batch_to_space_nd")) return nc_unsupported(call, "only batch-to-space");
    tensor x = nc_input(call, "x"), y = nc_output(call, "y");
    if (!(is_dtype(x, "float32") || is_dtype(x, "int8")) || !is_layout(x, "NHWC") || !is_like(y, x))
        return nc_unsupported(call, "only float32 and int8 in NHWC");
    long block[2] = {1, 1}, crops[4] = {0};
    nc_ints(call, "block_shape", block, 2);
    nc_ints(call, "crops", crops, 4);
    job j = {x, y, block[0], block[1], crops[0], crops[2]};

    size_t phases = j.block_h * j.block_w;
    for (size_t batch = 0; batch < x->n; batch++) {
        size_t n = FAULT == 3 ? batch / phases : batch % y->n;
        size_t phase = FAULT == 3 ? batch % phases : batch / y->n;
        if (crops[0] || crops[1] || crops[2] || crops[3]) cropped_image(&j, batch, n, phase);
        else whole_image(&j, batch, n, phase);
    }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
