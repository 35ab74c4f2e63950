/* normcheck.h: puts a C or C++ kernel under test with normcheck. C99, no dependencies.
 *
 *     #include "normcheck.h"
 *
 *     static int kernel(nc_call *call) {
 *         if (!nc_is_op(call, "rms_norm")) return nc_unsupported(call, "only rms_norm");
 *         const nc_tensor *x = nc_input(call, "x"), *gamma = nc_input(call, "gamma");
 *         const nc_tensor *y = nc_output(call, "y");
 *         if (!nc_is(x, "float32", "NC")) return nc_unsupported(call, "only float32 in NC");
 *         ...
 *         return NC_OK;
 *     }
 *
 *     int main(int argc, char **argv) { return nc_main(argc, argv, kernel); }
 *
 * Run it with `normcheck verify --impl kernel.c`, or build it yourself and give
 * `--impl cmd:./runner`. `./runner CASES ANSWERS` answers a bundle from `normcheck export`; if
 * the kernel dies in a case, the same command with --resume at its end goes on after that case.
 *
 * Optional definitions, before the #include:
 *     NORMCHECK_DEVICE     a string expression: the device, for the report
 *     NORMCHECK_LIBRARY    a string expression, "name=version": the library under test
 *     NORMCHECK_PROMISES   a string literal: what the standard suite may ask of the kernel, out of
 *                          "in_place unaligned poisoned_padding zero_padding other_half
 *                          partial_block float64 int16 tiles"
 *     NORMCHECK_NO_POSIX   use only the C library, on a system that looks like POSIX but is not
 *     NORMCHECK_GUARD      the bytes that are watched on each side of a tensor: by default 4096,
 *                          or 64 without an operating system
 *     NORMCHECK_EMBEDDED   judge the cases of `normcheck export --format c`, with no heap or wire
 *
 * Names that start with nci_ or NCI_ are internal.
 */
#ifndef NORMCHECK_H
#define NORMCHECK_H

#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#if (defined(__unix__) || defined(__APPLE__)) && !defined(NORMCHECK_NO_POSIX)
#define NCI_POSIX 1
#include <signal.h>
#include <unistd.h>
#if !defined(__cplusplus) && defined(__STRICT_ANSI__) && !defined(_POSIX_C_SOURCE)
extern FILE *fdopen(int, const char *); /* -std=c99 hides it */
#endif
#endif

#if defined(NCI_POSIX) || defined(_WIN32)
#define NCI_HOSTED 1
#else
#define NCI_HOSTED 0
#endif
#ifndef NORMCHECK_PROMISES
#define NORMCHECK_PROMISES ""
#endif
#ifndef NORMCHECK_GUARD
#define NORMCHECK_GUARD (NCI_HOSTED ? 4096 : 64)
#endif

#if defined(__GNUC__)
#define NCI_PRINTF __attribute__((format(printf, 2, 3)))
#else
#define NCI_PRINTF
#endif

/* ---- The interface ------------------------------------------------------------------------ */

#define NC_WIRE_VERSION 1
#define NC_MAX_RANK 8

enum { NC_OK = 0, NC_UNSUPPORTED = 1001, NC_ERROR = 1002 };

typedef struct nc_call nc_call;
typedef int (*nc_kernel)(nc_call *call);

typedef struct nc_tensor {
    void *data;         /* aligned to 64 bytes but for a case's offset; in place, y's is x's */
    const char *name;
    const char *dtype;  /* "float32", "bfloat16", "int8", ... */
    const char *layout; /* "NC", "NHWC", "NC4HW4", "NC4HW4-compact", ... */
    size_t itemsize;
    size_t n, c, d, h, w;      /* logical sizes; 1 for an axis that it lacks. Groups are c */
    int rank;                  /* of the array in memory */
    size_t shape[NC_MAX_RANK]; /* of the array in memory, outermost first */
    size_t count;              /* the product of shape */
    size_t block;              /* channels in a block; 0 if C has no blocks */
    double scale;              /* real = scale * (code - zero_point); 1 and 0 for a plain float */
    int zero_point;

    nc_call *nci_call;
    unsigned char *nci_memory;          /* what is to be freed */
    unsigned char *nci_base;            /* the first of nci_bytes, gaps included */
    const struct nc_tensor *nci_shares; /* for an output, the input whose memory it has */
    const struct nc_tensor *nci_scales, *nci_zero_points;
    const char *nci_axes, *nci_order, *nci_divisors;
    size_t nci_bytes, nci_offset, nci_row_stride;
    size_t nci_steps[NC_MAX_RANK]; /* the strides of `shape` */
    size_t nci_strides[5];         /* those of N, C, D, H and W */
    uint64_t nci_sealed_data, nci_sealed_gaps, nci_fill;
    unsigned char nci_format, nci_is_output, nci_is_shared, nci_is_compact, nci_is_left_out;
    unsigned char nci_dtype_unseen, nci_strides_unseen;
} nc_tensor;

/* Answers cases until normcheck is done, and gives the exit status. */
static inline int nc_main(int argc, char **argv, nc_kernel kernel);

/* Return one of these from the kernel, in place of NC_OK. The reason is as for printf. */
static inline int nc_unsupported(nc_call *call, const char *reason, ...) NCI_PRINTF;
static inline int nc_error(nc_call *call, const char *reason, ...) NCI_PRINTF;

static inline const char *nc_op(nc_call *call);
static inline const char *nc_case_id(nc_call *call);
static inline int nc_is_op(nc_call *call, const char *op);

/* Tensors by name; NULL for one that this case does not have. */
static inline const nc_tensor *nc_input(nc_call *call, const char *name);
static inline const nc_tensor *nc_output(nc_call *call, const char *name);

/* Declares the outputs that the kernel gives, between spaces: "dx" for fewer than the op has, or
 * "y mean rstd" to add the saved statistics. Call it first: nc_output is NULL for any other. */
static inline void nc_gives(nc_call *call, const char *outputs);

/* Declares that the kernel writes an output over an input, whose memory becomes the output's.
 * Gives 0 if the two differ in this case, as in dtype; then return NC_UNSUPPORTED. */
static inline int nc_in_place(nc_call *call, const char *output, const char *input);

/* Whether a tensor has this dtype and layout. NULL stands for any, and an absent tensor fits. */
static inline int nc_is(const nc_tensor *tensor, const char *dtype, const char *layout);

/* Attributes by name. An absent one is NaN, 0, NULL or an empty list. The functions for lists
 * store at most `room` numbers and give the length; pairs come flat. */
static inline double nc_float(nc_call *call, const char *name);
static inline long nc_int(nc_call *call, const char *name);
static inline const char *nc_text(nc_call *call, const char *name);
static inline int nc_floats(nc_call *call, const char *name, double *values, int room);
static inline int nc_ints(nc_call *call, const char *name, long *values, int room);

/* The value of --impl-option KEY=VALUE, or NULL. */
static inline const char *nc_option(nc_call *call, const char *key);

/* Where the element at a logical index lies, in elements, for any layout. The index along an axis
 * that the tensor lacks is ignored, so one index serves x, gamma and the statistics alike. */
static inline size_t nc_offset(const nc_tensor *tensor, size_t n, size_t c, size_t d, size_t h,
                               size_t w);

/* Elements from one innermost row to the next. A kernel that calls neither this nor nc_offset
 * is not judged on cases with gaps between the rows. */
static inline size_t nc_row_stride(const nc_tensor *tensor);

/* Elements from one position to the next along a dimension of `shape`. A kernel that calls
 * neither this nor nc_offset is not judged on cases with strides. */
static inline size_t nc_stride(const nc_tensor *tensor, int dimension);

/* The scale and the zero point at a position along the axis that they vary along, such as a
 * channel; nc_scale_axis gives its letter, or 0 if there is one of each. A kernel that never calls
 * nc_scale is not judged on cases where they vary. */
static inline double nc_scale(const nc_tensor *tensor, size_t position);
static inline int nc_zero_point(const nc_tensor *tensor, size_t position);
static inline char nc_scale_axis(const nc_tensor *tensor);

/* One element of any dtype; a quantized one as its code. nc_set rounds to nearest, ties to even,
 * and saturates codes. */
static inline double nc_get(const nc_tensor *tensor, size_t offset);
static inline void nc_set(const nc_tensor *tensor, size_t offset, double value);

static inline float nc_from_float16(uint16_t bits);
static inline float nc_from_bfloat16(uint16_t bits);
static inline uint16_t nc_to_float16(double value);
static inline uint16_t nc_to_bfloat16(double value);

/* ---- Number formats ----------------------------------------------------------------------- */

enum {
    NCI_F64, NCI_F32, NCI_F16, NCI_BF16, NCI_E4M3, NCI_E5M2, NCI_FNUZ,
    NCI_U8, NCI_I8, NCI_I16, NCI_I32, NCI_I64, NCI_BOOL, NCI_FORMATS
};

static inline double nci_from_bits(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint64_t nci_to_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* By the bits, so that -ffast-math cannot assume them away. */
static inline double nci_nan(void) { return nci_from_bits((uint64_t)0xFFF << 51); }
static inline int nci_is_nan(double value) {
    return nci_to_bits(value) << 1 > (uint64_t)0x7FF << 53;
}

/* A float with these field widths. `finite_only` is e4m3fn, whose top exponent holds numbers. */
static inline double nci_decode(unsigned bits, int exponent_bits, int fraction_bits,
                                int finite_only) {
    const unsigned top = (1u << exponent_bits) - 1, one = 1u << fraction_bits;
    const unsigned exponent = (bits >> fraction_bits) & top, fraction = bits & (one - 1);
    const int power = (int)(exponent ? exponent : 1) - (int)(top / 2) - fraction_bits;
    double value = (exponent ? one + fraction : fraction) *
                   nci_from_bits((uint64_t)(power + 1023) << 52);
    if (exponent == top && (finite_only ? fraction == one - 1 : fraction != 0)) return nci_nan();
    if (exponent == top && !finite_only) value = nci_from_bits((uint64_t)0x7FF << 52);
    return bits >> (exponent_bits + fraction_bits) ? -value : value;
}

/* Rounds to such a float. Whatever lies above the code `highest` becomes that code. */
static inline unsigned nci_encode(double value, int exponent_bits, int fraction_bits,
                                  unsigned highest) {
    const uint64_t bits = nci_to_bits(value), hidden = (uint64_t)1 << 52;
    const uint64_t significand = (bits & (hidden - 1)) | hidden;
    const unsigned sign = (unsigned)(bits >> 63) << (exponent_bits + fraction_bits);
    const int exponent = (int)((bits >> 52) & 0x7FF) - 1023 + (1 << (exponent_bits - 1)) - 1;
    const int shift = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
    uint64_t code, rest, half;
    if (nci_is_nan(value)) return (1u << (exponent_bits + fraction_bits)) - 1;
    if (shift > 53) return sign;
    half = (uint64_t)1 << (shift - 1);
    rest = significand & (2 * half - 1);
    code = significand >> shift;
    if (rest > half || (rest == half && (code & 1))) code++;
    if (exponent > 1) code += (uint64_t)(exponent - 1) << fraction_bits;
    return sign | (code > highest ? highest : (unsigned)code);
}

/* e4m3fnuz is e4m3fn halved, but for the code of -0, which is its only NaN. */
static inline double nci_from_fnuz(unsigned bits) {
    if (bits == 0x80) return nci_nan();
    return (bits & 0x7F) == 0x7F ? (bits & 0x80 ? -240 : 240) : nci_decode(bits, 4, 3, 1) / 2;
}

static inline unsigned nci_to_fnuz(double value) {
    const unsigned bits = nci_encode(2 * value, 4, 3, 0x7F);
    return nci_is_nan(value) ? 0x80 : bits == 0x80 ? 0 : bits;
}

static inline int32_t nci_round(double value, int32_t lowest, int32_t highest) {
    int32_t below;
    double rest;
    if (nci_is_nan(value)) return 0;
    if (value <= lowest || value >= highest) return value <= lowest ? lowest : highest;
    below = (int32_t)value - (value < (int32_t)value);
    rest = value - below;
    return below + (rest > 0.5 || (rest >= 0.5 && below % 2 != 0));
}

static inline float nc_from_float16(uint16_t bits) { return (float)nci_decode(bits, 5, 10, 0); }
static inline float nc_from_bfloat16(uint16_t bits) { return (float)nci_decode(bits, 8, 7, 0); }
static inline uint16_t nc_to_float16(double value) {
    return (uint16_t)nci_encode(value, 5, 10, 0x7C00);
}
static inline uint16_t nc_to_bfloat16(double value) {
    return (uint16_t)nci_encode(value, 8, 7, 0x7F80);
}

/* Written only in a case that mixes dtypes, and once, as a kernel's threads may all come here. */
static inline void nci_see_dtype(const nc_tensor *tensor) {
    if (tensor->nci_dtype_unseen) ((nc_tensor *)(uintptr_t)tensor)->nci_dtype_unseen = 0;
}

static inline double nci_load(int format, const void *data, size_t offset) {
    switch (format) {
    case NCI_F64: return ((const double *)data)[offset];
    case NCI_F32: return (double)((const float *)data)[offset];
    case NCI_F16: return nci_decode(((const uint16_t *)data)[offset], 5, 10, 0);
    case NCI_BF16: return nci_decode(((const uint16_t *)data)[offset], 8, 7, 0);
    case NCI_E4M3: return nci_decode(((const uint8_t *)data)[offset], 4, 3, 1);
    case NCI_E5M2: return nci_decode(((const uint8_t *)data)[offset], 5, 2, 0);
    case NCI_FNUZ: return nci_from_fnuz(((const uint8_t *)data)[offset]);
    case NCI_BOOL:
    case NCI_U8: return ((const uint8_t *)data)[offset];
    case NCI_I64: return (double)((const int64_t *)data)[offset];
    case NCI_I16: return ((const int16_t *)data)[offset];
    case NCI_I32: return ((const int32_t *)data)[offset];
    default: return ((const int8_t *)data)[offset];
    }
}

static inline double nc_get(const nc_tensor *tensor, size_t offset) {
    nci_see_dtype(tensor);
    return nci_load(tensor->nci_format, tensor->data, offset);
}

static inline void nc_set(const nc_tensor *tensor, size_t offset, double value) {
    void *data = tensor->data;
    nci_see_dtype(tensor);
    switch (tensor->nci_format) {
    case NCI_F64: ((double *)data)[offset] = value; break;
    case NCI_F32: ((float *)data)[offset] = (float)value; break;
    case NCI_F16: ((uint16_t *)data)[offset] = nc_to_float16(value); break;
    case NCI_BF16: ((uint16_t *)data)[offset] = nc_to_bfloat16(value); break;
    case NCI_E4M3: ((uint8_t *)data)[offset] = (uint8_t)nci_encode(value, 4, 3, 0x7E); break;
    case NCI_E5M2: ((uint8_t *)data)[offset] = (uint8_t)nci_encode(value, 5, 2, 0x7B); break;
    case NCI_FNUZ: ((uint8_t *)data)[offset] = (uint8_t)nci_to_fnuz(value); break;
    case NCI_U8: ((uint8_t *)data)[offset] = (uint8_t)nci_round(value, 0, 255); break;
    case NCI_I16: ((int16_t *)data)[offset] = (int16_t)nci_round(value, -32768, 32767); break;
    case NCI_I32: ((int32_t *)data)[offset] = nci_round(value, INT32_MIN, INT32_MAX); break;
    default: ((int8_t *)data)[offset] = (int8_t)nci_round(value, -128, 127); break;
    }
}

/* ---- Messages ----------------------------------------------------------------------------- */

enum { NCI_MAX_TENSORS = 256, NCI_ALIGNMENT = 64, NCI_LIST = NCI_HOSTED ? 1024 : 256 };
enum { NCI_ROWS = 1, NCI_STRIDES = 2, NCI_SCALES = 4 }; /* what a kernel may have to look at */

/* A message's lines, one after another, each ended by a NUL. */
typedef struct nci_head {
    char *text;
    size_t size, room, first_room;
} nci_head;

struct nc_call {
    nci_head nci_start, nci_case;
    nc_tensor *nci_tensors;
    int nci_count, nci_unseen, nci_cannot_share, nci_on_files;
    unsigned long nci_begun; /* cases that an earlier run on the same files began, to be skipped */
    char nci_reason[NCI_LIST], nci_fetched[NCI_LIST], nci_compared[NCI_LIST];
    char nci_gives[NCI_LIST / 2], nci_in_place[NCI_LIST / 2], nci_withheld[16];
#ifndef NORMCHECK_EMBEDDED
    char nci_options_asked[NCI_LIST]; /* in all cases so far, so that a mistyped key shows */
#endif
};

/* The rest of the next line that starts with `key` and a space, after the line `previous`. */
static inline char *nci_line(const nci_head *head, const char *key, const char *previous) {
    const size_t length = strlen(key);
    size_t at = previous ? (size_t)(previous - head->text) + strlen(previous) + 1 : 0;
    for (; at < head->size; at += strlen(head->text + at) + 1) {
        char *line = head->text + at;
        if (!strncmp(line, key, length) && line[length] == ' ') return line + length + 1;
    }
    return NULL;
}

/* What follows `name` and `separator` in a line that starts with `key`. */
static inline const char *nci_named(const nci_head *head, const char *key, const char *name,
                                    char separator) {
    const size_t length = strlen(name);
    const char *line = NULL;
    while ((line = nci_line(head, key, line)) != NULL)
        if (!strncmp(line, name, length) && line[length] == separator) return line + length + 1;
    return NULL;
}

/* These three differ in an embedded build, which has no heap and no stdio. */
static inline void *nci_allocate(size_t bytes);
static inline double nci_number(const char *text, char **end);
static inline void nci_print_to(char *text, size_t room, const char *format, va_list arguments);

/* ---- Fetching by name --------------------------------------------------------------------- */

/* Whether a list of words, with a space on each side of each, has the two parts as one word. */
static inline int nci_lists(const char *list, const char *prefix, const char *word) {
    const size_t first = strlen(prefix), second = strlen(word);
    for (; (list = strchr(list, ' ')) != NULL; list++)
        if (!strncmp(list + 1, prefix, first) && !strncmp(list + 1 + first, word, second) &&
            list[1 + first + second] == ' ')
            return 1;
    return 0;
}

/* Keeps a word in a list, for normcheck to tell a slip from a lack of support. */
static inline void nci_add_word(char *list, size_t room, const char *prefix, const char *word) {
    if (!list[0]) memcpy(list, " ", 2);
    if (nci_lists(list, prefix, word) || strlen(list) + strlen(prefix) + strlen(word) + 2 > room)
        return;
    list += strlen(list);
    while (*prefix) *list++ = *prefix++;
    while (*word) *list++ = *word++;
    memcpy(list, " ", 2);
}

#define NCI_NOTE(list, prefix, word) nci_add_word(list, sizeof list, prefix, word)

static inline int nc_unsupported(nc_call *call, const char *reason, ...) {
    va_list arguments;
    va_start(arguments, reason);
    nci_print_to(call->nci_reason, sizeof call->nci_reason, reason, arguments);
    va_end(arguments);
    return NC_UNSUPPORTED;
}

static inline int nc_error(nc_call *call, const char *reason, ...) {
    va_list arguments;
    va_start(arguments, reason);
    nci_print_to(call->nci_reason, sizeof call->nci_reason, reason, arguments);
    va_end(arguments);
    return NC_ERROR;
}

static inline const char *nci_text_of(const nci_head *head, const char *key) {
    const char *text = nci_line(head, key, NULL);
    return text ? text : "";
}

static inline const char *nc_op(nc_call *call) { return nci_text_of(&call->nci_case, "op"); }

static inline const char *nc_case_id(nc_call *call) {
    NCI_NOTE(call->nci_fetched, "", "id");
    return nci_text_of(&call->nci_case, "id");
}

static inline int nci_equal(nc_call *call, const char *what, const char *is, const char *wanted) {
    if (!wanted || !strcmp(is, wanted)) return 1;
    NCI_NOTE(call->nci_compared, what, wanted);
    return 0;
}

static inline int nc_is_op(nc_call *call, const char *op) {
    return nci_equal(call, "op=", nc_op(call), op);
}

/* To ask for a rare dtype or layout by name is to opt into it. */
static inline int nc_is(const nc_tensor *tensor, const char *dtype, const char *layout) {
    nc_call *call;
    if (!tensor) return 1;
    call = tensor->nci_call;
    if (dtype) nci_see_dtype(tensor);
    if (!nci_equal(call, "dtype=", tensor->dtype, dtype) ||
        !nci_equal(call, "layout=", tensor->layout, layout))
        return 0;
    if (!strcmp(tensor->name, "x") || tensor->nci_is_output) {
        const int is_x = !tensor->nci_is_output;
        if (dtype) NCI_NOTE(call->nci_fetched, is_x ? "dtype:" : "output_dtype:", dtype);
        if (layout) NCI_NOTE(call->nci_fetched, is_x ? "layout:" : "output_layout:", layout);
    }
    return 1;
}

static inline int nci_is_promised(const char *name) {
    return nci_lists(" " NORMCHECK_PROMISES " ", "", name);
}

static inline nc_tensor *nci_find(nc_call *call, const char *name, int is_output) {
    int i;
    for (i = 0; i < call->nci_count; i++) {
        nc_tensor *tensor = &call->nci_tensors[i];
        if (tensor->nci_is_output == is_output && !strcmp(tensor->name, name)) return tensor;
    }
    return NULL;
}

static inline const nc_tensor *nc_input(nc_call *call, const char *name) {
    NCI_NOTE(call->nci_fetched, "", name);
    return nci_find(call, name, 0);
}

static inline const nc_tensor *nc_output(nc_call *call, const char *name) {
    const nc_tensor *tensor = nci_find(call, name, 1);
    NCI_NOTE(call->nci_fetched, "", name);
    if (!tensor || !tensor->nci_is_left_out) return tensor;
    if (!call->nci_gives[0]) NCI_NOTE(call->nci_withheld, "", name);
    return NULL;
}

static inline void nc_gives(nc_call *call, const char *outputs) {
    char *at;
    int i;
    call->nci_gives[0] = call->nci_withheld[0] = '\0';
    NCI_NOTE(call->nci_gives, "", outputs);
    for (at = call->nci_gives; *at; at++)
        if (*at == ',') *at = ' ';
    for (i = 0; i < call->nci_count; i++) {
        nc_tensor *t = &call->nci_tensors[i];
        t->nci_is_left_out = t->nci_is_output && !nci_lists(call->nci_gives, "", t->name);
    }
}

static inline const char *nc_text(nc_call *call, const char *name) {
    const char *kind = nci_named(&call->nci_case, "attr", name, ' ');
    const char *space = kind ? strchr(kind, ' ') : NULL;
    NCI_NOTE(call->nci_fetched, "", name);
    return space ? space + 1 : NULL;
}

/* Stores the numbers of an attribute in whichever array is given. */
static inline int nci_numbers(const char *text, double *floats, long *ints, int room) {
    int count = 0;
    for (; text; count++) {
        char *end;
        const double value = nci_number(text, &end);
        if (end == text) break;
        if (floats && count < room) floats[count] = value;
        if (ints && count < room) ints[count] = nci_round(value, INT32_MIN, INT32_MAX);
        text = end;
    }
    return count;
}

static inline int nc_floats(nc_call *call, const char *name, double *values, int room) {
    return nci_numbers(nc_text(call, name), values, NULL, room);
}

static inline int nc_ints(nc_call *call, const char *name, long *values, int room) {
    return nci_numbers(nc_text(call, name), NULL, values, room);
}

static inline double nc_float(nc_call *call, const char *name) {
    double value = nci_nan();
    nc_floats(call, name, &value, 1);
    return value;
}

static inline long nc_int(nc_call *call, const char *name) {
    long value = 0;
    nc_ints(call, name, &value, 1);
    return value;
}

static inline const char *nc_option(nc_call *call, const char *key) {
#ifndef NORMCHECK_EMBEDDED
    NCI_NOTE(call->nci_options_asked, "", key);
#endif
    return nci_named(&call->nci_start, "option", key, '=');
}

/* As with nci_see_dtype, this writes at most once. */
static inline void nci_see(const nc_tensor *tensor, int what) {
    if (tensor->nci_call->nci_unseen & what) tensor->nci_call->nci_unseen &= ~what;
    if (tensor->nci_strides_unseen && (what & NCI_STRIDES))
        ((nc_tensor *)(uintptr_t)tensor)->nci_strides_unseen = 0;
}

static inline double nc_scale(const nc_tensor *tensor, size_t position) {
    nci_see(tensor, NCI_SCALES);
    return tensor->nci_scales ? nc_get(tensor->nci_scales, position) : tensor->scale;
}

static inline int nc_zero_point(const nc_tensor *tensor, size_t position) {
    const nc_tensor *list = tensor->nci_zero_points;
    return list ? (int)nc_get(list, position) : tensor->zero_point;
}

static inline char nc_scale_axis(const nc_tensor *tensor) {
    return tensor->nci_scales ? tensor->nci_scales->layout[0] : '\0';
}

/* ---- Layouts ------------------------------------------------------------------------------ */

static inline size_t nc_row_stride(const nc_tensor *tensor) {
    nci_see(tensor, NCI_ROWS);
    return tensor->nci_row_stride;
}

static inline size_t nc_stride(const nc_tensor *tensor, int dimension) {
    nci_see(tensor, NCI_ROWS | NCI_STRIDES);
    return tensor->nci_steps[dimension];
}

/* 0 to 4 for N, C, D, H and W. Groups stand where C does. Any other axis has size 1, and is -1. */
static inline int nci_axis(char letter) {
    const char *letters = "NCDHW", *found = strchr(letters, letter == 'G' ? 'C' : letter);
    return found && letter ? (int)(found - letters) : -1;
}

/* Reads "2,3,4". Gives the count, or 0 if a size is not positive or there are too many. */
static inline int nci_sizes(const char *text, size_t sizes[NC_MAX_RANK]) {
    int count = 0;
    do {
        size_t size = 0;
        for (; *text >= '0' && *text <= '9'; text++) {
            if (size > SIZE_MAX / 32) return 0;
            size = size * 10 + (size_t)(*text - '0');
        }
        if (!size || count == NC_MAX_RANK) return 0;
        sizes[count++] = size;
    } while (*text++ == ',');
    return count;
}

/* In any layout with blocks, each dimension holds one digit of an axis. */
static inline size_t nci_offset_by_digits(const nc_tensor *t, const size_t index[5]) {
    size_t divisors[NC_MAX_RANK], offset = 0;
    int i = nci_sizes(t->nci_divisors, divisors);
    while (i--)
        offset += index[nci_axis(t->nci_order[i])] / divisors[i] % t->shape[i] * t->nci_steps[i];
    return offset;
}

static inline size_t nc_offset(const nc_tensor *tensor, size_t n, size_t c, size_t d, size_t h,
                               size_t w) {
    const size_t *strides = tensor->nci_strides, block = tensor->block;
    nci_see(tensor, NCI_ROWS | NCI_STRIDES);
    if (tensor->nci_is_compact) {
        const size_t first = c - c % block, left = tensor->c - first;
        const size_t position = (d * tensor->h + h) * tensor->w + w;
        return n * tensor->nci_steps[0] + first * tensor->d * tensor->h * tensor->w +
               position * (left < block ? left : block) + c % block;
    }
    if (*tensor->nci_order) {
        const size_t index[5] = {n, c, d, h, w};
        return nci_offset_by_digits(tensor, index);
    }
    return n * strides[0] + (block ? c / block * strides[1] + c % block : c * strides[1]) +
           d * strides[2] + h * strides[3] + w * strides[4];
}

/* Works out the axes' strides. Gives 0 unless the logical sizes fit the shape in memory. */
static inline int nci_lay_out(nc_tensor *t, const size_t *sizes, int count) {
    size_t logical[5] = {1, 1, 1, 1, 1}, divisors[NC_MAX_RANK];
    const char *axes = t->nci_axes, *order = t->block ? axes : t->layout;
    int i;
    if (strlen(axes) != (size_t)count) return 0;
    for (i = 0; i < count; i++)
        if (nci_axis(axes[i]) >= 0) logical[nci_axis(axes[i])] = sizes[i];
    t->n = logical[0], t->c = logical[1], t->d = logical[2], t->h = logical[3], t->w = logical[4];
    t->nci_is_compact = t->block && strstr(t->layout, "-compact");
    if (t->nci_is_compact) {
        size_t left = t->shape[t->rank - 1];
        for (i = 1; i < 5; i++) left = left % logical[i] ? 0 : left / logical[i];
        return t->rank == 2 && t->shape[0] == t->n && left == 1 && t->nci_steps[1] == 1;
    }
    if (*t->nci_order)
        return nci_sizes(t->nci_divisors, divisors) == t->rank &&
               strspn(t->nci_order, "NCDHW") == (size_t)t->rank;
    if (strlen(order) != (size_t)count || t->rank != count + (t->block != 0)) return 0;
    if (t->block && (t->shape[count] != t->block || strncmp(axes, "NC", 2))) return 0;
    for (i = 0; i < count; i++) {
        const int axis = nci_axis(order[i]);
        const size_t size = axis < 0 ? 1 : logical[axis];
        if (t->shape[i] != (t->block && axis == 1 ? (size - 1) / t->block + 1 : size)) return 0;
        if (axis >= 0) t->nci_strides[axis] = t->nci_steps[i];
    }
    return 1;
}

/* The array is runs of elements without a gap, of this many bytes each. */
static inline size_t nci_run_bytes(const nc_tensor *t) {
    size_t run = 1;
    int i;
    for (i = t->rank - 1; i >= 0 && t->nci_steps[i] == run; i--) run *= t->shape[i];
    return run * t->itemsize;
}

/* Where the byte of the dense array at `at`, which starts an element, really lies. */
static inline const unsigned char *nci_run(const nc_tensor *t, size_t at) {
    size_t offset = 0;
    int i;
    for (at /= t->itemsize, i = t->rank - 1; i >= 0; at /= t->shape[i--])
        offset += at % t->shape[i] * t->nci_steps[i];
    return (const unsigned char *)t->data + offset * t->itemsize;
}

/* ---- Tensors and their guards ------------------------------------------------------------- */

/* Under AddressSanitizer the canaries are off limits, so that it reports stray reads too. */
#if defined(__has_feature)
#if __has_feature(address_sanitizer)
#define NCI_SANITIZED 1
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(NCI_SANITIZED)
#include <sanitizer/asan_interface.h>
#define NCI_FENCE(zone, on) \
    ((on) ? __asan_poison_memory_region : __asan_unpoison_memory_region)(zone, NORMCHECK_GUARD)
#else
#define NCI_FENCE(zone, on) ((void)(zone), (void)(on))
#endif

static inline void nci_fence_all(nc_call *call, int on) {
    int i;
    for (i = 0; i < call->nci_count; i++) {
        const nc_tensor *t = &call->nci_tensors[i];
        NCI_FENCE(t->nci_base - NORMCHECK_GUARD, on);
        NCI_FENCE(t->nci_base + t->nci_bytes, on);
    }
}

/* The value of `key=` among a tensor's words, each of which is ended by a NUL. */
static inline const char *nci_field(const char *words, const char *end, const char *key) {
    const size_t length = strlen(key);
    for (; words < end; words += strlen(words) + 1)
        if (!strncmp(words, key, length) && words[length] == '=') return words + length + 1;
    return "";
}

/* Sets the strides. Gives 0 unless no two elements meet, and they fill the tensor's bytes. */
static inline int nci_set_steps(nc_tensor *t, const char *strides, const char *row_stride) {
    const size_t room = t->nci_bytes / t->itemsize;
    size_t extent = 1, row[NC_MAX_RANK];
    int i;
    if (*strides && nci_sizes(strides, t->nci_steps) != t->rank) return 0;
    for (t->count = 1, i = t->rank - 1; i >= 0; t->count *= t->shape[i--]) {
        if (!*strides) t->nci_steps[i] = extent;
        if (t->nci_steps[i] < extent || t->nci_steps[i] > room / t->shape[i]) return 0;
        extent = t->nci_steps[i] * t->shape[i];
        if (i == t->rank - 1 && nci_sizes(row_stride, row) && row[0] > extent) extent = row[0];
        if (i == t->rank - 1) t->nci_row_stride = extent;
        if (i == t->rank - 2) t->nci_row_stride = t->nci_steps[i];
    }
    return t->nci_bytes % t->itemsize == 0 && extent <= room && t->nci_offset == room - extent;
}

static inline uint64_t nci_hexadecimal(const char **text) {
    const char *digits = "0123456789abcdef", *found;
    uint64_t value = 0;
    for (; **text && (found = strchr(digits, **text)) != NULL; ++*text)
        value = value << 4 | (uint64_t)(found - digits);
    return value;
}

/* Fills in `t` from its words. Gives 0 unless they agree with one another. */
static inline int nci_describe(nc_tensor *t, const char *words, const char *end) {
    static const char *const names[NCI_FORMATS] = {
        "float64",         "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2",
        "float8_e4m3fnuz", "uint8",   "int8",    "int16",    "int32",         "int64",
        "bool"};
    static const unsigned char itemsizes[NCI_FORMATS] = {8, 4, 2, 2, 1, 1, 1, 1, 1, 2, 4, 8, 1};
    const char *scale = nci_field(words, end, "scale"), *fill = nci_field(words, end, "fill");
    size_t sizes[NC_MAX_RANK];
    int count;
    t->name = words;
    t->dtype = nci_field(words, end, "dtype");
    t->layout = nci_field(words, end, "layout");
    t->nci_axes = nci_field(words, end, "axes");
    t->nci_order = nci_field(words, end, "order");
    t->nci_divisors = nci_field(words, end, "divisors");
    t->nci_dtype_unseen = *nci_field(words, end, "own_dtype") != '\0';
    t->nci_strides_unseen = *nci_field(words, end, "own_strides") != '\0';
    t->nci_fill = nci_hexadecimal(&fill);
    t->scale = *scale ? nci_number(scale, NULL) : 1;
    t->zero_point = (int)nci_round(nci_number(nci_field(words, end, "zero_point"), NULL),
                                   INT32_MIN, INT32_MAX);
    if (nci_sizes(nci_field(words, end, "bytes"), sizes) != 1) return 0;
    t->nci_bytes = sizes[0];
    while (t->nci_format < NCI_FORMATS && strcmp(t->dtype, names[t->nci_format])) t->nci_format++;
    if (t->nci_format == NCI_FORMATS) return 1; /* of a later normcheck; to be skipped */
    t->itemsize = itemsizes[t->nci_format];
    if (nci_sizes(nci_field(words, end, "offset"), sizes)) t->nci_offset = sizes[0];
    if (nci_sizes(nci_field(words, end, "block"), sizes)) t->block = sizes[0];
    t->rank = nci_sizes(nci_field(words, end, "shape"), t->shape);
    count = nci_sizes(nci_field(words, end, "sizes"), sizes);
    return t->rank && count &&
           nci_set_steps(t, nci_field(words, end, "strides"),
                         nci_field(words, end, "row_stride")) &&
           nci_lay_out(t, sizes, count);
}

/* NaN round inputs makes a stray read show. Outputs get a number, which such a NaN overwrites. */
static inline int nci_canary(const nc_tensor *t) {
    return t->nci_is_output || t->nci_is_shared ? 0xA5 : 0xFF;
}

#define NCI_MARGIN (2 * (size_t)NORMCHECK_GUARD + NCI_ALIGNMENT)

static inline int nci_give_memory(nc_tensor *t) {
    t->nci_memory = (unsigned char *)nci_allocate(t->nci_bytes + NCI_MARGIN);
    if (!t->nci_memory) return 0;
    t->nci_base = t->nci_memory + NORMCHECK_GUARD;
    t->nci_base += (0 - (uintptr_t)t->nci_base) % NCI_ALIGNMENT;
    t->data = t->nci_base + t->nci_offset * t->itemsize;
    memset(t->nci_base - NORMCHECK_GUARD, nci_canary(t), NORMCHECK_GUARD);
    memset(t->nci_base + t->nci_bytes, nci_canary(t), NORMCHECK_GUARD);
    return 1;
}

static inline uint64_t nci_hash(uint64_t hash, const unsigned char *data, size_t size) {
    size_t at;
    for (at = 0; at < size; at += 8) {
        uint64_t word = 0;
        if (size - at >= 8) memcpy(&word, data + at, 8);
        else memcpy(&word, data + at, size - at);
        hash = (hash ^ word) * UINT64_C(0x9E3779B97F4A7C15);
        hash ^= hash >> 32;
    }
    return hash;
}

/* The kernel has to leave alone all of an input, and the gaps of an output. */
static inline uint64_t nci_hash_data(const nc_tensor *t) {
    return t->nci_is_output || t->nci_is_shared ? 0 : nci_hash(0, t->nci_base, t->nci_bytes);
}

static inline uint64_t nci_hash_gaps(const nc_tensor *t) {
    const size_t run = nci_run_bytes(t);
    const unsigned char *gap = t->nci_base;
    uint64_t hash = 0;
    size_t at;
    for (at = 0; at < t->count * t->itemsize; at += run) {
        const unsigned char *next = nci_run(t, at);
        hash = nci_hash(hash, gap, (size_t)(next - gap));
        gap = next + run;
    }
    return nci_hash(hash, gap, (size_t)(t->nci_base + t->nci_bytes - gap));
}

/* Gives an output the memory of an input. Whatever was done to the guards before still shows. */
static inline void nci_share(nc_tensor *output, nc_tensor *input) {
    const int change = nci_canary(input) ^ nci_canary(output);
    size_t at;
    for (at = 0; at < NORMCHECK_GUARD; at++) {
        *(input->nci_base - 1 - at) ^= (unsigned char)change;
        input->nci_base[input->nci_bytes + at] ^= (unsigned char)change;
    }
    input->nci_is_shared = 1;
    input->nci_sealed_data = 0;
    output->nci_sealed_gaps = input->nci_sealed_gaps;
    output->nci_shares = input;
    output->nci_base = input->nci_base;
    output->data = input->data;
}

static inline int nci_can_share(const nc_tensor *output, const nc_tensor *input) {
    return !output->nci_shares && !input->nci_is_shared && output->nci_bytes == input->nci_bytes &&
           output->nci_format == input->nci_format && !strcmp(output->layout, input->layout) &&
           output->nci_offset == input->nci_offset &&
           !memcmp(output->nci_steps, input->nci_steps, sizeof input->nci_steps);
}

static inline int nc_in_place(nc_call *call, const char *output, const char *input) {
    nc_tensor *written = nci_find(call, output, 1), *read = nci_find(call, input, 0);
    char prefix[64] = "";
    strncat(prefix, output, sizeof prefix - 2);
    NCI_NOTE(call->nci_in_place, strcat(prefix, "="), input);
    NCI_NOTE(call->nci_fetched, "", "in_place"); /* so that only this case is refused */
    if (!written || !read || written->nci_shares == read) return 1;
    if (!nci_can_share(written, read)) {
        call->nci_cannot_share = 1;
        return 0;
    }
    nci_fence_all(call, 0);
    nci_share(written, read);
    nci_fence_all(call, 1);
    return 1;
}

static inline void nci_prefill(nc_tensor *t) {
    size_t done = t->itemsize;
    memcpy(t->nci_base, &t->nci_fill, done);
    for (; done < t->nci_bytes; done *= 2)
        memcpy(t->nci_base + done, t->nci_base,
               done < t->nci_bytes - done ? done : t->nci_bytes - done);
}

/* The input x.scale or x.zero_point belongs to the tensor x. */
static inline void nci_link_scales(nc_call *call, const nc_tensor *list) {
    const char *dot = strchr(list->name, '.');
    int i;
    for (i = 0; dot && i < call->nci_count; i++) {
        nc_tensor *t = &call->nci_tensors[i];
        const size_t length = (size_t)(dot - list->name);
        if (strlen(t->name) == length && !strncmp(t->name, list->name, length))
            *(strcmp(dot, ".scale") ? &t->nci_zero_points : &t->nci_scales) = list;
    }
}

/* Sets up the tensor of one line. `status` says if the case cannot be run. */
static inline const char *nci_add_tensor(nc_call *call, char *line, char *end, int *status) {
    nc_tensor *t = &call->nci_tensors[call->nci_count++], *shared;
    char *words = strchr(line, ' ') + 1, *at;
    for (at = words; at < end; at++)
        if (*at == ' ') *at = '\0';
    memset(t, 0, sizeof *t);
    t->nci_call = call;
    t->nci_is_output = *line == 'o';
    t->nci_is_left_out = !strncmp(line, "optional", 8);
    if (!nci_describe(t, words, end)) return "a tensor's sizes do not agree";
    if (*status != NC_OK) return NULL;
    if (t->nci_format == NCI_FORMATS) {
        *status = nc_unsupported(call, "this normcheck.h does not know %s", t->dtype);
    } else if (t->nci_is_output && *nci_field(words, end, "shares")) {
        shared = nci_find(call, nci_field(words, end, "shares"), 0);
        if (!shared || !nci_can_share(t, shared)) return "an output shares no fit input";
        nci_share(t, shared);
    } else if (!nci_give_memory(t)) {
        *status = NC_UNSUPPORTED;
    } else if (t->nci_is_output) {
        nci_prefill(t);
    }
    return NULL;
}

static inline int nci_is_tensor_line(const char *line) {
    return !strncmp(line, "input ", 6) || !strncmp(line, "output ", 7) ||
           !strncmp(line, "optional_output ", 16);
}

/* Makes the tensors of the case whose lines have been read, all but the inputs' values. */
static inline const char *nci_set_up(nc_call *call, int *status) {
    const nci_head *head = &call->nci_case;
    const char *problem = NULL;
    size_t at, count = 0, needed = 0;
    int i;
    call->nci_count = call->nci_cannot_share = 0;
    call->nci_reason[0] = call->nci_fetched[0] = call->nci_compared[0] = '\0';
    call->nci_gives[0] = call->nci_in_place[0] = call->nci_withheld[0] = '\0';
    for (at = 0; at < head->size; at += strlen(head->text + at) + 1)
        count += (size_t)nci_is_tensor_line(head->text + at);
    call->nci_tensors =
        count > NCI_MAX_TENSORS ? NULL : (nc_tensor *)nci_allocate(count * sizeof(nc_tensor) + 1);
    if (!call->nci_tensors) return "there is no room for the tensors of a case";
    for (at = 0; at < head->size && !problem;) {
        char *line = head->text + at, *end = line + strlen(line);
        at += (size_t)(end - line) + 1;
        if (nci_is_tensor_line(line)) problem = nci_add_tensor(call, line, end, status);
    }
    for (i = 0; i < call->nci_count && !problem; i++) {
        nci_link_scales(call, &call->nci_tensors[i]);
        needed += call->nci_tensors[i].nci_bytes + NCI_MARGIN;
    }
    if (*status != NC_OK) NCI_NOTE(call->nci_fetched, "", "x"); /* only this case is refused */
    if (*status != NC_OK && !call->nci_reason[0])
        nc_unsupported(call, "out of memory: its tensors need %lu KiB",
                       (unsigned long)(needed / 1024 + 1));
    return problem;
}

static inline int nci_is_sent(const nc_tensor *t) {
    return t->nci_is_output && !t->nci_is_left_out;
}

/* How many bytes of a guard lie up to the farthest one that was changed. */
static inline size_t nci_overrun(const nc_tensor *t, int after) {
    size_t reach = t->nci_shares ? 0 : NORMCHECK_GUARD;
    const unsigned char *first = t->nci_base, *last = first + t->nci_bytes - 1;
    while (reach && *(after ? last + reach : first - reach) == nci_canary(t)) reach--;
    return reach;
}

static inline int nci_call_kernel(nc_call *call, nc_kernel kernel) {
    const char *promise = NULL;
    int status, dtypes_seen = 1, i;
    while ((promise = nci_line(&call->nci_case, "promise", promise)) != NULL)
        if (!nci_is_promised(promise)) {
            NCI_NOTE(call->nci_fetched, "", "x"); /* only this case is refused */
            return nc_unsupported(call, "the kernel does not promise `%s`", promise);
        }
    for (i = 0; i < call->nci_count; i++) {
        call->nci_tensors[i].nci_sealed_data = nci_hash_data(&call->nci_tensors[i]);
        call->nci_tensors[i].nci_sealed_gaps = nci_hash_gaps(&call->nci_tensors[i]);
    }
    call->nci_unseen = NCI_ROWS | NCI_STRIDES | NCI_SCALES;
    nci_fence_all(call, 1);
    status = kernel(call);
    nci_fence_all(call, 0);
    for (i = 0; i < call->nci_count; i++) {
        const nc_tensor *t = &call->nci_tensors[i];
        if (t->nci_dtype_unseen && !t->nci_is_left_out) dtypes_seen = 0;
        if (t->nci_strides_unseen) call->nci_unseen |= NCI_STRIDES;
    }
    if (dtypes_seen && status == NC_OK) NCI_NOTE(call->nci_fetched, "", "dtypes");
    if (!(call->nci_unseen & NCI_ROWS)) NCI_NOTE(call->nci_fetched, "", "row_padding");
    if (!(call->nci_unseen & NCI_STRIDES)) NCI_NOTE(call->nci_fetched, "", "strides");
    if (!(call->nci_unseen & NCI_SCALES)) NCI_NOTE(call->nci_fetched, "", "scale_axes");
    if (status != NC_OK && status != NC_UNSUPPORTED && !call->nci_reason[0])
        return nc_error(call, "the kernel returned %d, not NC_OK", status);
    return status;
}

#ifdef NORMCHECK_EMBEDDED
#include "normcheck_embedded.h"
#else

/* ---- The runner --------------------------------------------------------------------------- */

enum { NCI_MAX_HEAD = 1 << 20 };

static inline void *nci_allocate(size_t bytes) { return malloc(bytes); }
static inline double nci_number(const char *text, char **end) { return strtod(text, end); }
static inline void nci_print_to(char *text, size_t room, const char *format, va_list arguments) {
    vsnprintf(text, room, format, arguments);
}

static inline int nci_append(nci_head *head, char letter) {
    if (head->size == head->room) {
        const size_t room = head->room ? head->room + head->room / 2 : head->first_room;
        char *text = room <= NCI_MAX_HEAD ? (char *)realloc(head->text, room) : NULL;
        if (!text) return 0;
        head->text = text;
        head->room = room;
    }
    head->text[head->size++] = letter;
    return 1;
}

/* Whether a line starts as one for the Python worker does. A board has no room for those. */
static inline int nci_is_for_python(const char *start, size_t length) {
    return (length == 4 && !memcmp(start, "ops ", 4)) ||
           (length == 5 && (!memcmp(start, "fact ", 5) || !memcmp(start, "idle ", 5))) ||
           (length == 6 && (!memcmp(start, "needs ", 6) || !memcmp(start, "named ", 6)));
}

/* Reads up to the blank line, undoing the escapes. Gives what is wrong, or NULL. */
static inline const char *nci_read_lines(FILE *in, nci_head *head) {
    size_t start = head->size = 0;
    for (;;) {
        int letter = getc(in);
        const int ends_line = letter == '\n';
        if (ends_line && head->size == start) return NULL;
        if (letter == '\\' && (letter = getc(in)) == 'n') letter = '\n';
        if (letter == EOF) return "they end early";
        if (!nci_append(head, ends_line ? '\0' : letter ? (char)letter : '?'))
            return "there is no room for the lines of a message";
        if (ends_line) start = head->size;
        if (!nci_is_for_python(head->text + start, head->size - start)) continue;
        while (letter != '\n' && letter != EOF) letter = getc(in);
        head->size = start;
    }
}

/* Skips to the next message, and stores its kind. */
static inline const char *nci_read_marker(FILE *in, char kind[16]) {
    char line[64];
    while (fgets(line, sizeof line, in)) {
        int version = 0;
        if (sscanf(line, "normcheck-wire %4d %15[a-z]", &version, kind) == 2)
            return version == NC_WIRE_VERSION ? NULL : "they are in another version of the format";
    }
    return "they end early";
}

static inline const char *nci_read_end(FILE *in) {
    char end[4];
    if (fread(end, 1, 4, in) != 4) return "they end early";
    return memcmp(end, "end\n", 4) ? "a message is not of its length" : NULL;
}

static inline void nci_write_line(FILE *out, const char *key, const char *text) {
    fprintf(out, "%s ", key);
    for (; text && *text; text++) {
        if (*text == '\\' || *text == '\n') putc('\\', out);
        putc(*text == '\n' ? 'n' : *text, out);
    }
    putc('\n', out);
}

/* newlib-nano has no %llu, and a long may be narrower than a size. */
static inline void nci_write_size(FILE *out, const char *before, size_t size) {
    if (size > 9) nci_write_size(out, before, size / 10);
    else fputs(before, out);
    putc('0' + (int)(size % 10), out);
}

/* Reads the inputs, or skips those that have no memory. */
static inline const char *nci_read_inputs(nc_call *call, FILE *in) {
    size_t at;
    int i;
    for (i = 0; i < call->nci_count; i++) {
        const nc_tensor *t = &call->nci_tensors[i];
        if (t->nci_is_output) continue;
        at = t->nci_base ? fread(t->nci_base, 1, t->nci_bytes, in) : 0;
        while (!t->nci_base && at < t->nci_bytes && getc(in) != EOF) at++;
        if (at < t->nci_bytes) return "they end early";
    }
    return nci_read_end(in);
}

static inline void nci_write_damage(FILE *out, const nc_tensor *t) {
    const size_t before = nci_overrun(t, 0), after = nci_overrun(t, 1);
    if (nci_hash_data(t) != t->nci_sealed_data) fprintf(out, "modified %s\n", t->name);
    if (t->nci_is_output && nci_hash_gaps(t) != t->nci_sealed_gaps)
        fprintf(out, "overrun %s between\n", t->name);
    if (before) fprintf(out, "overrun %s before\n", t->name);
    if (after) fprintf(out, "overrun %s after\n", t->name);
    /* Without an operating system there may be no way to start again. */
    if (NCI_HOSTED && (before > after ? before : after) + NCI_ALIGNMENT > NORMCHECK_GUARD &&
        before + after)
        fputs("restart\n", out);
}

static inline void nci_write_output_line(FILE *out, const nc_tensor *t) {
    int i;
    fprintf(out, "output %s dtype=%s", t->name, t->dtype);
    for (i = 0; i < t->rank; i++) nci_write_size(out, i ? "," : " shape=", t->shape[i]);
    nci_write_size(out, " bytes=", t->count * t->itemsize);
    putc('\n', out);
}

static inline void nci_write_rows(FILE *out, const nc_tensor *t) {
    const size_t run = nci_run_bytes(t);
    size_t at;
    for (at = 0; at < t->count * t->itemsize; at += run) fwrite(nci_run(t, at), 1, run, out);
}

/* Adler-32 over an output, so that damage to a file is not blamed on the kernel. */
static inline void nci_add_rows(uint32_t sums[2], const nc_tensor *t) {
    const size_t run = nci_run_bytes(t);
    size_t at, i;
    for (at = 0; at < t->count * t->itemsize; at += run) {
        const unsigned char *bytes = nci_run(t, at);
        for (i = 0; i < run; i++) {
            if ((sums[0] += bytes[i]) >= 65521) sums[0] -= 65521;
            if ((sums[1] += sums[0]) >= 65521) sums[1] -= 65521;
        }
    }
}

static inline void nci_write_checksum(const nc_call *call, FILE *out) {
    uint32_t sums[2] = {1, 0};
    int i;
    for (i = 0; i < call->nci_count; i++)
        if (nci_is_sent(&call->nci_tensors[i])) nci_add_rows(sums, &call->nci_tensors[i]);
    fprintf(out, "adler32 %08lx\n", (unsigned long)(sums[1] << 16 | sums[0]));
}

static inline void nci_write_labels(nc_call *call, FILE *out, const char *kind) {
    fprintf(out, "\nnormcheck-wire %d %s\n", NC_WIRE_VERSION, kind);
    nci_write_line(out, "token", nci_text_of(&call->nci_case, "token"));
    nci_write_line(out, "id", nci_text_of(&call->nci_case, "id"));
}

static inline void nci_write_answer(nc_call *call, FILE *out, int status) {
    const int count = status == NC_OK ? call->nci_count : 0;
    int i;
    nci_write_labels(call, out, "answer");
    nci_write_line(out, "status",
                   status == NC_OK ? "ok" : status == NC_UNSUPPORTED ? "unsupported" : "error");
    nci_write_line(out, "reason", call->nci_reason);
    nci_write_line(out, "fetched", call->nci_fetched);
    nci_write_line(out, "compared", call->nci_compared);
    if (nci_line(&call->nci_start, "option", NULL))
        nci_write_line(out, "options_asked", call->nci_options_asked);
    if (call->nci_gives[0]) nci_write_line(out, "gives", call->nci_gives);
    if (call->nci_in_place[0]) nci_write_line(out, "in_place", call->nci_in_place);
    if (call->nci_withheld[0]) nci_write_line(out, "withheld", call->nci_withheld);
    for (i = 0; i < count; i++) {
        nci_write_damage(out, &call->nci_tensors[i]);
        if (nci_is_sent(&call->nci_tensors[i])) nci_write_output_line(out, &call->nci_tensors[i]);
    }
    if (count && call->nci_on_files) nci_write_checksum(call, out);
    putc('\n', out);
    for (i = 0; i < call->nci_count; i++)
        if (!call->nci_tensors[i].nci_is_output && !call->nci_tensors[i].nci_is_shared) {
            free(call->nci_tensors[i].nci_memory); /* before normcheck needs room for the outputs */
            call->nci_tensors[i].nci_memory = NULL;
        }
    for (i = 0; i < count; i++)
        if (nci_is_sent(&call->nci_tensors[i])) nci_write_rows(out, &call->nci_tensors[i]);
    fputs("end\n", out);
}

static inline int nci_call_in_time(nc_call *call, nc_kernel kernel) {
#ifdef NCI_POSIX
    /* On another machine, normcheck cannot end a kernel that hangs. */
    const unsigned seconds = (unsigned)strtoul(nci_text_of(&call->nci_start, "alarm"), NULL, 10);
    int status;
    if (seconds) alarm(seconds);
    status = nci_call_kernel(call, kernel);
    if (seconds) alarm(0);
    return status;
#else
    return nci_call_kernel(call, kernel);
#endif
}

static inline const char *nci_serve_case(nc_call *call, FILE *in, FILE *out, nc_kernel kernel) {
    int status = NC_OK, i;
    const char *problem = nci_set_up(call, &status);
    if (!problem) problem = nci_read_inputs(call, in);
    if (call->nci_begun) {
        call->nci_begun--;
    } else if (!problem) {
        if (call->nci_on_files) {
            nci_write_labels(call, out, "begun");
            fputs("\nend\n", out);
            fflush(out);
        }
        nci_write_answer(call, out, status == NC_OK ? nci_call_in_time(call, kernel) : status);
    }
    for (i = 0; i < call->nci_count; i++) free(call->nci_tensors[i].nci_memory);
    free(call->nci_tensors);
    return problem;
}

static inline const char *nci_architecture(void) {
#if defined(__x86_64__) || defined(_M_X64)
    return "cpu (x86-64)";
#elif defined(__aarch64__) || defined(_M_ARM64)
    return "cpu (AArch64)";
#elif defined(__arm__)
    return "cpu (32-bit Arm)";
#elif defined(__riscv)
    return "cpu (RISC-V)";
#else
    return "cpu";
#endif
}

/* ssh ends with 255 after a crash as after a lost link, so the runner says when it crashes. */
#if defined(NCI_POSIX) && defined(SA_RESETHAND)
static int nci_wire;

static inline void nci_say_last_words(int number) {
    const char *words = number == SIGSEGV   ? "\nFatal kernel error: Segmentation fault\n"
                        : number == SIGBUS  ? "\nFatal kernel error: Bus error\n"
                        : number == SIGILL  ? "\nFatal kernel error: Illegal instruction\n"
                        : number == SIGFPE  ? "\nFatal kernel error: Floating point exception\n"
                        : number == SIGTRAP ? "\nFatal kernel error: Trap\n"
                                            : "\nFatal kernel error: Aborted\n";
    const ssize_t written = write(nci_wire, words, strlen(words));
    (void)written;
    raise(number);
}

/* A signal that has a handler, as under a sanitizer, keeps it. */
static inline int nci_prepare_last_words(FILE *out) {
    const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGABRT};
    int all = 1;
    size_t i;
    nci_wire = fileno(out);
    for (i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction action;
        if (sigaction(numbers[i], NULL, &action) || action.sa_handler != SIG_DFL) {
            all = 0;
            continue;
        }
        action.sa_handler = nci_say_last_words;
        action.sa_flags = (int)SA_RESETHAND;
        sigaction(numbers[i], &action, NULL);
    }
    return all;
}
#else
static inline int nci_prepare_last_words(FILE *out) {
    (void)out;
    return 0;
}
#endif

static inline void nci_write_hello(const nc_call *call, FILE *out) {
    const uint16_t one = 1;
    fprintf(out, "\nnormcheck-wire %d hello\nrunner c\nrevision 2\n", NC_WIRE_VERSION);
    if (!call->nci_on_files && nci_prepare_last_words(out)) fputs("last_words\n", out);
    fputs(*(const unsigned char *)&one ? "status ok\n"
                                       : "status error\nreason the target is big-endian\n", out);
#if defined(__clang__)
    nci_write_line(out, "version", "clang=" __clang_version__);
#elif defined(__GNUC__)
    nci_write_line(out, "version", "gcc=" __VERSION__);
#endif
    if (*NORMCHECK_PROMISES) nci_write_line(out, "promises", NORMCHECK_PROMISES);
#ifdef NORMCHECK_LIBRARY
    nci_write_line(out, "version", NORMCHECK_LIBRARY);
#endif
#ifdef NORMCHECK_DEVICE
    nci_write_line(out, "device", NORMCHECK_DEVICE);
#else
    nci_write_line(out, "device", nci_architecture());
#endif
    fputs("\nend\n", out);
}

static inline const char *nci_serve(nc_call *call, FILE *in, FILE *out, nc_kernel kernel) {
    for (;;) {
        char kind[16];
        const char *problem = nci_read_marker(in, kind);
        const int is_start = !problem && !strcmp(kind, "start");
        const int is_case = !problem && !strcmp(kind, "case");
        if (!problem) problem = nci_read_lines(in, is_start ? &call->nci_start : &call->nci_case);
        if (!problem) problem = is_case ? nci_serve_case(call, in, out, kernel) : nci_read_end(in);
        if (problem) return problem;
        if (is_start && !call->nci_begun) nci_write_hello(call, out);
        if (!is_start && !is_case)
            fprintf(out, "\nnormcheck-wire %d bye\n\nend\n", NC_WIRE_VERSION);
        if (fflush(out) || ferror(out)) return "their answers cannot be written";
        if (!is_start && !is_case) return NULL;
    }
}

/* Takes standard input and output for the wire, so that no kernel can read or print to it.
 * Without POSIX they stay shared, and normcheck skips what is printed between two messages. */
static inline int nci_private_streams(FILE **in, FILE **out) {
#ifdef NCI_POSIX
    *in = fdopen(dup(0), "rb");
    *out = fdopen(dup(1), "wb");
    if (dup2(2, 1) < 0 || !freopen("/dev/null", "r", stdin)) return 0;
    fflush(stdout);
    setvbuf(stdout, NULL, _IONBF, 0); /* or the last output would be lost in a crash */
#else
#ifdef __NEWLIB__ /* Its own buffers would take 2 KiB. And its streams move at their first use. */
    setvbuf(stdin, NULL, _IOFBF, 128);
    setvbuf(stdout, NULL, _IOFBF, 128);
#endif
    *in = stdin;
    *out = stdout;
#endif
    return *in && *out;
}

/* Counts the cases that an earlier run began. Gives why the file must not be written, or NULL. */
static inline const char *nci_read_earlier(const char *path, int resumes, unsigned long *begun) {
    FILE *earlier = fopen(path, "rb");
    char opening[32], found[32], kind[16] = "";
    const int length = snprintf(opening, sizeof opening, "\nnormcheck-wire %d hello\n",
                                NC_WIRE_VERSION);
    int is_other;
    if (!earlier) return "it cannot be read";
    is_other = memcmp(opening, found, fread(found, 1, (size_t)length, earlier));
    while (resumes && !is_other && !nci_read_marker(earlier, kind))
        *begun += !strcmp(kind, "begun");
    fclose(earlier);
    if (is_other) return "it holds no answers, and would be overwritten";
    return strcmp(kind, "bye") ? NULL : "it is complete; leave out --resume to answer again";
}

/* Opens for appending first, which loses nothing, and reads no pipe or serial port. */
static inline FILE *nci_open_answers(const char *path, int resumes, unsigned long *begun) {
    FILE *out = fopen(path, "ab");
    if (out && !fseek(out, 0, SEEK_END) && ftell(out) != 0) {
        const char *problem = nci_read_earlier(path, resumes, begun);
        fclose(out);
        if (problem) {
            fprintf(stderr, "%s: %s\n", path, problem);
            return NULL;
        }
        out = fopen(path, *begun ? "ab" : "wb");
    }
    if (!out) perror(path);
    return out;
}

static inline int nc_main(int argc, char **argv, nc_kernel kernel) {
    const int resumes = argc == 4 && !strcmp(argv[3], "--resume");
    unsigned long begun = 0;
    FILE *in = NULL, *out = NULL;
    const char *problem = "there is no memory";
    nc_call *call;
    if (argc == 3 || resumes) {
        if ((in = fopen(argv[1], "rb")) == NULL) perror(argv[1]);
        if (!in || (out = nci_open_answers(argv[2], resumes, &begun)) == NULL) {
            if (in) fclose(in);
            return 2;
        }
    } else if (argc > 1 || !nci_private_streams(&in, &out)) {
        fprintf(stderr, "usage: %s [CASES ANSWERS [--resume]]\n", argc ? argv[0] : "runner");
        return 2;
    }
    if ((call = (nc_call *)calloc(1, sizeof *call)) != NULL) {
        call->nci_on_files = argc > 1;
        call->nci_begun = begun;
        call->nci_start.first_room = 64;
        call->nci_case.first_room = 1280; /* mostly enough, as growing leaves holes in a heap */
        problem = nci_serve(call, in, out, kernel);
        free(call->nci_start.text);
        free(call->nci_case.text);
        free(call);
    }
    if (in != stdin) fclose(in);
    if (out != stdout && fclose(out) && !problem) problem = "their answers cannot be written";
    if (problem) fprintf(stderr, "normcheck.h: cannot serve the cases: %s\n", problem);
    return problem ? 2 : 0;
}

#endif /* NORMCHECK_EMBEDDED */
#endif /* NORMCHECK_H */
