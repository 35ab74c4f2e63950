/* L2 normalization of embeddings: an unrolled loop for rows, a strided one for an outer axis. */
#include "common.h"

enum { LANES = 4, UNROLL = 4 };
enum mode { MAX_NORM, MAX_SQUARE, ADD };

static float vector_squares(tensor x, size_t at) {
    float sum = 0;
    for (size_t l = 0; l < LANES; l++) sum += square(load(x, at + l));
    return sum;
}

static float row_squares(tensor x, size_t base, size_t width) {
    float sums[UNROLL] = {0};
    size_t i = 0;
    for (; i + UNROLL * LANES <= width; i += UNROLL * LANES)
        for (size_t u = 0; u < UNROLL; u++) sums[u] += vector_squares(x, base + i + u * LANES);
    for (size_t u = 0; i + LANES <= width; i += LANES, u++)
        sums[u] = (FAULT == 2 ? 0 : sums[u]) + vector_squares(x, base + i);
    for (; i < width; i++) sums[0] += square(load(x, base + i));
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

static float divisor(float sum, float epsilon, enum mode mode) {
    if (mode == MAX_NORM) return clamp(sqrtf(sum), epsilon, INFINITY);
    if (mode == MAX_SQUARE) return sqrtf(clamp(sum, epsilon, INFINITY));
    return FAULT == 4 ? sqrtf(sum) + epsilon : sqrtf(sum + epsilon);
}

static int kernel(nc_call *call) {
    if (!nc_is_op(call, "l2_norm")) return nc_unsupported(call, "only l2_norm");
    tensor x = nc_input(call, "x"), y = nc_output(call, "y");
    if (!(is_dtype(x, "float32") || is_dtype(x, "float16")) || !is_like(y, x))
        return nc_unsupported(call, "only float32 and float16");
    size_t inner = 0, width = reduced_width(call, x, &inner);
    if (!width) return nc_unsupported(call, "only adjacent axes");
    float epsilon = nc_float(call, "epsilon");
    enum mode mode = text_is(call, "epsilon_mode", "add")          ? ADD
                     : text_is(call, "epsilon_mode", "max_square") ? MAX_SQUARE
                                                                   : MAX_NORM;

    for (size_t base = 0; base < x->count; base += width * inner)
        for (size_t first = base; first < base + inner; first++) {
            float norm, sum = 0;
            if (inner == 1) {
                norm = divisor(row_squares(x, first, width), epsilon, mode);
            } else {
                for (size_t i = 0; i < width; i++) sum += square(load(x, first + i * inner));
                norm = divisor(sum, epsilon, FAULT == 1 ? MAX_NORM : mode);
            }
            float scale = FAULT == 3 ? narrow(x, 1 / norm) : 1 / norm;
            for (size_t i = 0; i < width; i++)
                store(y, first + i * inner, load(x, first + i * inner) * scale);
        }
    return NC_OK;
}

int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
